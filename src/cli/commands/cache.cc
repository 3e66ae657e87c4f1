// warm, evict, pin, unpin and refresh: each hands its paths to a job.

#include <algorithm>
#include <climits>

#include "base/slash_path.h"
#include "cli/commands/commands.h"
#include "cli/file_list.h"
#include "cli/job_report.h"
#include "cli/output.h"
#include "cli/session.h"
#include "jobs/runner.h"
#include "rpc/daemon_methods.h"
#include "rpc/master_methods.h"
#include "rpc/worker_methods.h"

namespace pcache::cli {
namespace {

// Turns the entries of a list into paths of the namespace.
class ListInterpreter {
 public:
  // `base` is the directory that relative entries start from, or empty.
  ListInterpreter(const Session& session, std::string base, std::string origin_url)
      : session_(session), base_(std::move(base)), origin_url_(std::move(origin_url)) {}

  [[nodiscard]] Result<std::string> PathOf(const std::string& entry) const {
    if (IsAtOrUnder(entry, origin_url_)) return FromRoot(PathBelow(entry, origin_url_));
    if (entry.starts_with("s3://") || entry.starts_with("file://")) {
      return Fail(Code::kNotFound, "not in the mounted origin, {}", origin_url_);
    }
    if (entry.starts_with('/') || entry.starts_with("pcache://")) return session_.PathOf(entry);
    if (!base_.empty()) return session_.PathOf(ChildPath(base_, entry));
    const std::optional<std::string> from_here = PCACHE_TRY(session_.Locate(entry));
    return from_here ? *from_here : FromRoot(entry);
  }

 private:
  [[nodiscard]] Result<std::string> FromRoot(std::string_view path) const {
    return session_.PathOf(ChildPath("pcache:///", path));
  }

  const Session& session_;
  const std::string base_;
  const std::string origin_url_;
};

Result<std::unique_ptr<Session>> OpenForList(const Arguments& arguments,
                                             std::span<const std::string> entries) {
  if (!arguments.operands.empty()) return Session::Open(arguments, arguments.operands);
  // The first few entries may say which PCache is meant; the last hint leaves it to --cluster.
  static constexpr size_t kEntriesTried = 100;
  const auto first = entries.first(std::min(entries.size(), kEntriesTried));
  std::vector<std::string> hints(first.begin(), first.end());
  hints.emplace_back("pcache:///");
  return Session::Open(arguments, hints);
}

Status StartJob(const Session& session, const Arguments& arguments, pb::Job::Kind kind,
                const std::vector<std::string>& paths) {
  const pb::Job job = PCACHE_TRY(jobs::Submit(session.daemon(), kind, WithoutOverlaps(paths)));
  PCACHE_TRY(session.daemon().Call(rpc::kWakeJobs, {}));
  if (!arguments.IsOn("detach")) return FollowJob(session, job.id(), arguments.IsOn("json"));
  if (arguments.IsOn("json")) {
    PrintLine(ToJson(job).Render());
  } else {
    Print("Started job {0}; 'pcache job wait {0}' follows it", job.id());
  }
  return {};
}

Status RunJob(const Arguments& arguments, pb::Job::Kind kind) {
  const bool listed = arguments.Has("list");
  if (listed ? arguments.operands.size() > 1 : arguments.operands.empty()) {
    return Fail(Code::kInvalid,
                "expected PATH..., or --list FILE and at most the directory that "
                "its relative paths start from");
  }
  const std::vector<std::string> names =
      listed ? PCACHE_TRY(ReadFileList(arguments.Text("list"))) : arguments.operands;
  const auto session =
      PCACHE_TRY(listed ? OpenForList(arguments, names) : Session::Open(arguments, names));
  const ListInterpreter list(
      *session, arguments.operands.empty() ? "" : arguments.operands.front(),
      PCACHE_TRY(session->daemon().Call(rpc::kMasterStatus, {})).link().url());

  Failures failures;
  std::vector<std::string> paths;
  for (const std::string& name : names) {
    auto path = listed ? list.PathOf(name) : session->PathOf(name);
    if (path && path->size() > PATH_MAX) path = FailErrno(ENAMETOOLONG, "path");
    if (path) {
      paths.push_back(*std::move(path));
    } else {
      failures.Note(name.substr(0, PATH_MAX), std::unexpected(path.error()));
    }
  }
  if (!paths.empty()) PCACHE_TRY(StartJob(*session, arguments, kind, paths));
  return failures.Outcome();
}

Status RunUnpin(const Arguments& arguments) {
  if (!arguments.IsOn("all")) return RunJob(arguments, pb::Job::UNPIN);
  if (!arguments.operands.empty() || arguments.Has("list")) {
    return Fail(Code::kInvalid, "--all takes no paths; choose the mount with --cluster");
  }
  const auto session = PCACHE_TRY(Session::Open(arguments, {}));
  PCACHE_TRY(session->daemon().Call(rpc::kPinBlobs, {}));
  PrintLine(arguments.IsOn("json")
                ? Json::Object().Set("kind", "unpin").Set("state", "done").Render()
                : "Unpinned everything");
  return {};
}

template <pb::Job::Kind Kind>
Command JobCommand(std::string_view summary) {
  return {.name = NameOf(Kind),
          .summary = summary,
          .operands = "PATH... | --list FILE [DIR]",
          .max_operands = Command::kAny,
          .flags = {{"list", Flag::Kind::kPath, "FILE", "Take paths from a file, or - for stdin"},
                    {.name = "detach", .help = "Start the job, and do not wait"},
                    kJsonFlag,
                    kClusterFlag},
          .run = [](const Arguments& arguments) { return RunJob(arguments, Kind); }};
}

}  // namespace

Command WarmCommand() { return JobCommand<pb::Job::WARM>("Bring files and trees into the cache"); }

Command EvictCommand() {
  return JobCommand<pb::Job::EVICT>("Drop them from the cache; the origin keeps them");
}

Command PinCommand() { return JobCommand<pb::Job::PIN>("Warm them, and keep them from eviction"); }

Command UnpinCommand() {
  Command command = JobCommand<pb::Job::UNPIN>("Let them be evicted again");
  command.flags.push_back({.name = "all", .help = "Unpin everything"});
  command.run = RunUnpin;
  return command;
}

Command RefreshCommand() {
  return JobCommand<pb::Job::REFRESH>("Show now what has changed in the origin");
}

}  // namespace pcache::cli
