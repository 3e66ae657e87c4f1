#include "cli/commands/commands.h"
#include "cli/dataset_job.h"
#include "cli/job_report.h"
#include "dataset/names.h"

namespace pcache::cli {
namespace {

Status RunDatasetCreate(const Arguments& arguments) {
  static constexpr uint64_t kSmallestPackBytes = 4 * kKiB;
  static constexpr uint64_t kLargestPackBytes = kGiB;
  const std::string& name = arguments.operands.front();
  PCACHE_TRY(dataset::CheckName(name));
  pb::DatasetTask task = PCACHE_TRY(TaskFrom(arguments, name));
  if (arguments.Has("pack-size")) {
    task.set_pack_bytes(PCACHE_TRY(arguments.Size("pack-size", 0)));
    if (task.pack_bytes() < kSmallestPackBytes || task.pack_bytes() > kLargestPackBytes) {
      return arguments.Refuse("pack-size", "expected a size from 4K to 1G");
    }
  }
  const std::string& source = arguments.operands.back();
  const auto session = PCACHE_TRY(Session::Open(arguments, {&source, 1}));
  const auto path = session->PathOf(source);
  if (!path) return Wrap(path.error(), source);
  return RunDatasetJob(*session, arguments, pb::Job::FOLD, *path, task);
}

}  // namespace

Command DatasetCreateCommand() {
  return {.name = "dataset create",
          .summary = "Fold a directory into the next version of a dataset",
          .operands = "NAME PATH",
          .min_operands = 2,
          .max_operands = 2,
          .flags = {kMessageFlag,
                    kAuthorFlag,
                    kPacksFlag,
                    {"pack-size", Flag::Kind::kText, "SIZE", "How large to make each pack (32M)"},
                    kDetachFlag,
                    kJsonFlag,
                    kClusterFlag},
          .run = RunDatasetCreate};
}

}  // namespace pcache::cli
