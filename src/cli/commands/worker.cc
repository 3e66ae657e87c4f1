#include <algorithm>

#include "cli/cluster_report.h"
#include "cli/commands/commands.h"
#include "cli/output.h"
#include "cli/progress.h"
#include "cli/session.h"
#include "cli/units.h"
#include "connect/addresses.h"
#include "rpc/cluster_methods.h"
#include "rpc/worker_methods.h"

namespace pcache::cli {
namespace {

constexpr Duration kDrainPollInterval = 200ms;
constexpr Duration kQuietDrainTime = 3s;

Status RunWorkerLs(const Arguments& arguments) {
  const auto session = PCACHE_TRY(Session::OpenCluster(arguments));
  const std::vector<WorkerReport> reports =
      PCACHE_TRY(AskWorkers(session->view().map()->message(), session->access()));
  if (arguments.IsOn("json")) {
    PrintLine(ToJson(reports).Render());
    return {};
  }
  size_t host_width = 4;
  size_t rack_width = 4;
  for (const WorkerReport& report : reports) {
    host_width = std::max(host_width, report.worker.host().size());
    rack_width = std::max(rack_width, report.worker.rack().size());
  }
  static constexpr std::string_view kRow =
      "{:<16}  {:<8}  {:<{}}  {:<{}}  {:>10}  {:>10}  {:>11}  {}";
  Print(kRow, "ID", "STATE", "HOST", host_width, "RACK", rack_width, "CAPACITY", "USED",
        "UNPERSISTED", "ADDRESSES");
  for (const auto& [worker, cache, error] : reports) {
    Print(kRow, cluster::FormatWorkerId(worker.id()), StateOf(worker), worker.host(), host_width,
          worker.rack().empty() ? "-" : worker.rack(), rack_width,
          FormatSize(worker.capacity_bytes()), cache ? FormatSize(cache->used_bytes()) : "-",
          cache ? FormatSize(cache->dirty_bytes()) : "-",
          connect::JoinAddresses(worker.addresses()));
  }
  for (const auto& [worker, cache, error] : reports) {
    if (!error.empty()) Warn("worker {} does not answer: {}", NameOf(worker), error);
  }
  return {};
}

Result<pb::Worker> WorkerStartingWith(const cluster::Map& map, const std::string& prefix) {
  std::vector<const pb::Worker*> found;
  for (const pb::Worker& worker : map.message().workers()) {
    if (cluster::FormatWorkerId(worker.id()).starts_with(prefix)) found.push_back(&worker);
  }
  if (prefix.empty() || found.empty()) {
    return Fail(Code::kNotFound, "no worker's id starts with '{}'; see 'pcache worker ls'", prefix);
  }
  if (found.size() == 1) return *found.front();
  return Fail(Code::kInvalid, "the ids of {} workers start with '{}'; give more of it",
              found.size(), prefix);
}

Status ChangeWorker(cluster::View& view, const pb::Worker& worker,
                    pb::ChangeWorkerRequest::Action action) {
  pb::ChangeWorkerRequest request;
  request.set_id(worker.id());
  request.set_action(action);
  const auto changed = view.master().Call(rpc::kChangeWorker, request);
  if (!changed) return Wrap(changed.error(), "worker " + NameOf(worker));
  return {};
}

Status ForgetLostWorker(cluster::View& view, const pb::Worker& worker, bool force) {
  if (!force) {
    return Fail(Code::kUnavailable,
                "worker {} is down, so it cannot be drained. Start it again or, if it is gone for "
                "good, add --force: unpersisted writes that only it holds are then lost",
                NameOf(worker));
  }
  PCACHE_TRY(ChangeWorker(view, worker, pb::ChangeWorkerRequest::FORGET));
  Warn("warning: unpersisted writes that only it held are lost; 'pcache status' will name any");
  Print("Forgot worker {}", NameOf(worker));
  return {};
}

void ExplainSlowDrain(const cluster::Map& map) {
  for (const pb::Link& link : LinksOf(map.message())) {
    const uint32_t copies = map.CopiesIn(link);
    if (link.read_only() || copies <= map.serving_workers() || map.serving_workers() == 0) continue;
    Warn(
        "too few workers are left for {1} copies of {0}, so this waits until its writes are "
        "persisted, which cache-only ones never are. Add a worker, or run 'pcache link set {0} "
        "--copies {2}'",
        link.path(), copies, map.serving_workers());
  }
}

Status AwaitDrained(cluster::View& view, const pb::Worker& worker) {
  Instant explain_at = Now() + kQuietDrainTime;
  Progress progress;
  uint64_t most_bytes = 0;
  while (true) {
    const auto map = PCACHE_TRY(view.Refresh());
    const pb::Worker* now = map->FindWorker(worker.id());
    if (now == nullptr || now->drain() == pb::Worker::DRAINED) return {};
    if (now->drain() == pb::Worker::SERVING) {
      return Fail(Code::kConflict, "worker {} was put back into service", NameOf(worker));
    }
    if (!now->up()) {
      return Fail(Code::kUnavailable,
                  "worker {} went down before it was drained; start it, and run this again",
                  NameOf(worker));
    }
    if (Now() >= explain_at) {
      ExplainSlowDrain(*map);
      explain_at = Instant::max();
    }
    const auto cache =
        Impatiently([&] { return view.worker(worker.id()).Call(rpc::kWorkerStatus, {}); });
    if (cache) {
      most_bytes = std::max(most_bytes, cache->dirty_bytes());
      progress.Update("draining", most_bytes - cache->dirty_bytes(), most_bytes);
    }
    PCACHE_TRY(SleepFor(kDrainPollInterval));
  }
}

Status RunWorkerDrain(const Arguments& arguments) {
  const Instant deadline =
      arguments.Has("timeout") ? Now() + PCACHE_TRY(arguments.Time("timeout", {})) : Instant::max();
  const auto session = PCACHE_TRY(Session::OpenCluster(arguments));
  cluster::View& view = session->view();
  const auto map = view.map();
  const pb::Worker worker = PCACHE_TRY(WorkerStartingWith(*map, arguments.operands.front()));
  const std::string id = cluster::FormatWorkerId(worker.id());
  if (arguments.IsOn("undo")) {
    PCACHE_TRY(ChangeWorker(view, worker, pb::ChangeWorkerRequest::UNDRAIN));
    Print("Worker {} is back in service", NameOf(worker));
    return {};
  }
  if (StateOf(worker) == "down") return ForgetLostWorker(view, worker, arguments.IsOn("force"));

  if (worker.drain() == pb::Worker::SERVING) {
    if (map->serving_workers() == 1 && !arguments.IsOn("force")) {
      return Fail(Code::kConflict,
                  "{} is the last worker, and no file can be read or written without one; start "
                  "another, end the cluster with 'pcache shutdown', or add --force",
                  NameOf(worker));
    }
    PCACHE_TRY(ChangeWorker(view, worker, pb::ChangeWorkerRequest::DRAIN));
  }
  const std::string way_on = fmt::format(
      "'pcache worker drain {}' finishes that, and --undo puts it back into service", id);
  if (arguments.IsOn("detach")) {
    Print("Draining worker {}; {}", NameOf(worker), way_on);
    return {};
  }
  {
    const CancelScope impatience([deadline] { return Now() > deadline; });
    const Status drained = AwaitDrained(view, worker);
    if (Is(drained, Code::kInterrupted)) {
      return Fail(Code::kInterrupted, "worker {} is still draining; {}", NameOf(worker), way_on);
    }
    PCACHE_TRY(drained);
  }
  // A worker that finds itself forgotten stops, and a master in its process goes on.
  PCACHE_TRY(ChangeWorker(view, worker, pb::ChangeWorkerRequest::FORGET));
  Print("Drained worker {}, which has left the cluster", NameOf(worker));
  return {};
}

}  // namespace

Command WorkerLsCommand() {
  return {.name = "worker ls",
          .summary = "List the workers, with what they hold",
          .flags = {kJsonFlag, kClusterFlag},
          .run = RunWorkerLs};
}

Command WorkerDrainCommand() {
  return {
      .name = "worker drain",
      .summary = "Move what is needed off a worker, then stop it and forget it",
      .operands = "ID",
      .min_operands = 1,
      .max_operands = 1,
      .flags = {{.name = "detach", .help = "Start draining, and do not wait"},
                {"timeout", Flag::Kind::kText, "TIME", "Give up waiting after this (never)"},
                {.name = "undo", .help = "Put a draining worker back into service"},
                {.name = "force", .help = "Forget a worker that is down, or drain the last one"},
                kClusterFlag},
      .run = RunWorkerDrain};
}

}  // namespace pcache::cli
