#include "jobs/datasets/perform.h"

namespace pcache::jobs {

Status PerformOnDataset(const DatasetContext& context) {
  switch (context.job.kind()) {
    default:
      return Fail(Code::kUnsupported, "this version of PCache does not know that kind of job");
  }
}

}  // namespace pcache::jobs
