#include "cli/commands/commands.h"
#include "cli/dataset_job.h"
#include "cli/job_report.h"
#include "dataset/names.h"
#include "jobs/runner.h"

namespace pcache::cli {
namespace {

Status RunDatasetRecover(const Arguments& arguments) {
  if (arguments.operands.size() > 2) {
    return Fail(Code::kInvalid, "--recover takes one path in the link, after a name if any");
  }
  for (const std::string_view flag : {"message", "author"}) {
    if (arguments.Has(flag)) return arguments.Refuse(flag, "a recovered version keeps its own");
  }
  const bool named = arguments.operands.size() == 2;
  if (named) PCACHE_TRY(dataset::CheckName(arguments.operands.front()));
  const auto task = PCACHE_TRY(TaskFrom(arguments, named ? arguments.operands.front() : ""));
  const std::string& where = arguments.operands.back();
  const auto session = PCACHE_TRY(Session::Open(arguments, {&where, 1}));
  const auto path = session->PathOf(where);
  if (!path) return Wrap(path.error(), where);
  return RunDatasetJob(*session, arguments, pb::Job::RECOVER_DATASETS, *path, task);
}

Status RunDatasetImport(const Arguments& arguments) {
  if (arguments.IsOn("recover")) return RunDatasetRecover(arguments);
  if (arguments.operands.size() < 2) {
    return Fail(Code::kInvalid,
                "give a name and the tar archives to index, or --recover and a path for the "
                "datasets that its origin already has");
  }
  const std::string& name = arguments.operands.front();
  PCACHE_TRY(dataset::CheckName(name));
  const pb::DatasetTask task = PCACHE_TRY(TaskFrom(arguments, name));
  const auto operands = std::span(arguments.operands).subspan(1);
  const auto session = PCACHE_TRY(Session::Open(arguments, operands));
  std::vector<std::string> paths;
  for (const std::string& operand : operands) {
    auto path = session->PathOf(operand);
    if (!path) return Wrap(path.error(), operand);
    paths.push_back(*std::move(path));
  }
  return AttendJob(
      *session, arguments,
      PCACHE_TRY(jobs::SubmitOnDataset(session->master(), pb::Job::IMPORT_TARS, paths, task)));
}

}  // namespace

Command DatasetImportCommand() {
  return {.name = "dataset import",
          .summary = "Index tar archives where they lie, or recover datasets from an origin",
          .operands = "NAME PATH... | --recover [NAME] PATH",
          .min_operands = 1,
          .max_operands = Command::kAny,
          .flags = {{.name = "recover", .help = "Bring back the datasets in the origin of PATH"},
                    kMessageFlag,
                    kAuthorFlag,
                    kPacksFlag,
                    kDetachFlag,
                    kJsonFlag,
                    kClusterFlag},
          .run = RunDatasetImport};
}

}  // namespace pcache::cli
