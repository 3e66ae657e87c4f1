#include "jobs/datasets/perform.h"

#include "jobs/datasets/fold/fold.h"
#include "jobs/datasets/shelf_jobs.h"

namespace pcache::jobs {

Status PerformOnDataset(const DatasetContext& context) {
  switch (context.job.kind()) {
    case pb::Job::IMPORT_TARS:
      return ImportTars(context);
    case pb::Job::RECOVER_DATASETS:
      return RecoverDatasets(context);
    case pb::Job::VERIFY_DATASET:
      return VerifyDataset(context);
    case pb::Job::REMOVE_DATASET:
      return RemoveDataset(context);
    case pb::Job::RECORD_TAGS:
      return TagDataset(context);
    case pb::Job::FOLD:
      return Fold(context);
    default:
      return Fail(Code::kUnsupported, "this version of PCache does not know that kind of job");
  }
}

}  // namespace pcache::jobs
