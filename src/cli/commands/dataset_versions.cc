// The commands that act on versions which exist: tag, verify and rm.

#include <algorithm>

#include "cli/commands/commands.h"
#include "cli/dataset_job.h"
#include "cli/job_report.h"
#include "dataset/names.h"
#include "rpc/dataset_methods.h"

namespace pcache::cli {
namespace {

// A task on the versions that the operands name, which are settled now rather than when it runs.
struct VersionsTask {
  std::unique_ptr<Session> session;
  pb::Dataset dataset;
  pb::DatasetTask task;

  [[nodiscard]] Status Run(const Arguments& arguments, pb::Job::Kind kind) const {
    return RunDatasetJob(*session, arguments, kind, dataset.scope(), task);
  }
};

// With `whole`, the one operand is a dataset, and the task names no version.
Result<VersionsTask> ChooseVersions(const Arguments& arguments,
                                    std::span<const std::string> operands, bool whole) {
  std::vector<dataset::Reference> references;
  for (const std::string& operand : operands) {
    references.push_back(PCACHE_TRY(dataset::ParseReference(operand)));
    if (references.back().name != references.front().name) {
      return Fail(Code::kInvalid, "give versions of one dataset at a time");
    }
    if (whole && !references.back().version.empty()) {
      return Fail(Code::kInvalid, "{} is one version; here, give just {}", operand,
                  references.back().name);
    }
  }
  VersionsTask chosen{.session = PCACHE_TRY(Session::Open(arguments, {}))};
  chosen.task.set_name(references.front().name);
  if (whole) {
    pb::ListVersionsRequest request;
    request.set_name(chosen.task.name());
    chosen.dataset =
        PCACHE_TRY(chosen.session->master().Call(rpc::kListVersions, request)).dataset();
    return chosen;
  }
  for (const dataset::Reference& reference : references) {
    pb::DatasetRef ref;
    ref.set_name(reference.name);
    ref.set_version(reference.version);
    const pb::DatasetReply found = PCACHE_TRY(chosen.session->master().Call(rpc::kGetDataset, ref));
    chosen.dataset = found.dataset();
    if (std::ranges::count(chosen.task.numbers(), found.version().number()) == 0) {
      chosen.task.add_numbers(found.version().number());
    }
  }
  return chosen;
}

Status RunDatasetTag(const Arguments& arguments) {
  const std::string& tag = arguments.operands.back();
  const bool deleting = arguments.IsOn("delete");
  PCACHE_TRY(dataset::CheckTag(tag));
  VersionsTask chosen =
      PCACHE_TRY(ChooseVersions(arguments, std::span(arguments.operands).first(1), deleting));
  if (deleting && !chosen.dataset.tags().contains(tag)) {
    return Fail(Code::kNotFound, "{0} has no tag {1}; see 'pcache dataset log {0}'",
                chosen.task.name(), tag);
  }
  chosen.task.set_tag(tag);
  chosen.task.set_replace(arguments.IsOn("force"));
  return chosen.Run(arguments, pb::Job::RECORD_TAGS);
}

Status RunDatasetVerify(const Arguments& arguments) {
  return PCACHE_TRY(ChooseVersions(arguments, arguments.operands, arguments.IsOn("all")))
      .Run(arguments, pb::Job::VERIFY_DATASET);
}

Status RunDatasetRm(const Arguments& arguments) {
  const bool all = arguments.IsOn("all");
  for (const std::string& operand : arguments.operands) {
    if (all || operand.contains('@')) continue;
    return Fail(Code::kInvalid, "say which version to remove, as {0}@v1, or add --all", operand);
  }
  VersionsTask chosen = PCACHE_TRY(ChooseVersions(arguments, arguments.operands, all));
  chosen.task.set_dry_run(arguments.IsOn("dry-run"));
  return chosen.Run(arguments, pb::Job::REMOVE_DATASET);
}

}  // namespace

Command DatasetTagCommand() {
  return {.name = "dataset tag",
          .summary = "Give a version another name",
          .operands = "NAME[@VERSION] TAG",
          .min_operands = 2,
          .max_operands = 2,
          .flags = {{.name = "force", .help = "Move it from another version", .letter = 'f'},
                    {.name = "delete", .help = "Remove the tag from NAME", .letter = 'd'},
                    kJsonFlag,
                    kClusterFlag},
          .run = RunDatasetTag};
}

Command DatasetVerifyCommand() {
  return {.name = "dataset verify",
          .summary = "Check every file of a version against the origin's bytes",
          .operands = "NAME[@VERSION]... | --all NAME",
          .min_operands = 1,
          .max_operands = Command::kAny,
          .flags = {{.name = "all", .help = "Every version"}, kDetachFlag, kJsonFlag, kClusterFlag},
          .run = RunDatasetVerify};
}

Command DatasetRmCommand() {
  return {.name = "dataset rm",
          .summary = "Remove versions, and free what no version needs",
          .operands = "NAME@VERSION... | --all NAME",
          .min_operands = 1,
          .max_operands = Command::kAny,
          .flags = {{.name = "all", .help = "Every version, and so the dataset"},
                    {.name = "dry-run", .help = "Only say what would be removed and freed"},
                    kDetachFlag,
                    kJsonFlag,
                    kClusterFlag},
          .run = RunDatasetRm};
}

}  // namespace pcache::cli
