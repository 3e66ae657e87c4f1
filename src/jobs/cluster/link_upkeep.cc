#include "jobs/cluster/link_upkeep.h"

#include "base/hash.h"
#include "base/log.h"
#include "cluster/copies.h"
#include "rpc/holding_methods.h"
#include "rpc/master_methods.h"
#include "rpc/upkeep_methods.h"
#include "rpc/worker_methods.h"

namespace pcache::jobs {
namespace {

constexpr Duration kExecutorShunTime = 5s;
constexpr Duration kQueueWatchTime = 1s;
// Lets changes gather, so that a busy store does not wake the watcher for each.
constexpr Duration kQueueWatchPause = 5ms;
constexpr Duration kLinkChorePause = 250ms;

}  // namespace

LinkUpkeep::LinkUpkeep(cluster::View& view, cluster::FanOut& fan_out, LinkId link)
    : view_(view),
      fan_out_(fan_out),
      link_(link),
      master_(view.master(), link),
      persister_(master_, std::bind_front(&LinkUpkeep::HandOut, this)),
      watcher_("queue-watch", [this] { return Watch() ? kQueueWatchPause : kLinkChorePause; }),
      collector_("collect", [this] {
        const Instant began = Now();
        if (const Status done = Collect(); !done) {
          LogDebug("collecting garbage: {}", done.error().message);
        }
        return std::clamp<Duration>(10 * (Now() - began), kLinkChorePause, 5s);
      }) {}

Result<bool> LinkUpkeep::HandOut(const pb::ListWorkReply& due, Revision uploaded_before) {
  if (due.blobs_size() != due.keys_size() || due.workers_size() != due.keys_size()) {
    return Fail(Code::kInternal, "the master did not describe every key");
  }
  std::erase_if(shunned_, [](const auto& entry) { return Now() >= entry.second; });
  const auto map = view_.map();
  std::map<WorkerId, pb::PersistKeysRequest> shares;
  for (int i = 0; i < due.keys_size(); ++i) {
    const WorkerId worker =
        ChooseExecutor(*map, due.keys(i), BlobId::FromBytes(due.blobs(i)), due.workers(i));
    if (worker != 0) shares[worker].add_keys(due.keys(i));
  }

  std::vector<std::pair<WorkerId, bool>> answers;
  for (auto& [worker, share] : shares) {
    share.set_link(link_);
    share.set_uploaded_before(uploaded_before);
    answers.emplace_back(worker, false);
  }
  PCACHE_TRY(fan_out_.Run(answers.size(), [&](size_t i) {
    auto& [worker, able] = answers[i];
    const auto reply = view_.worker(worker).Call(rpc::kPersistKeys, shares.at(worker));
    if (!reply)
      LogDebug("handing uploads to {}: {}", cluster::FormatWorkerId(worker), reply.error().message);
    able = reply && !reply->origin_down();
    return Status();
  }));
  bool any_able = false;
  for (const auto& [worker, able] : answers) {
    any_able |= able;
    if (!able) shunned_[worker] = Now() + kExecutorShunTime;
  }
  return any_able;
}

// The same one from round to round, as far as may be, so that it can tell a key it already has.
WorkerId LinkUpkeep::ChooseExecutor(const cluster::Map& map, const std::string& key, BlobId blob,
                                    WorkerId claimant) const {
  const auto answers = [&](WorkerId id) {
    const pb::Worker* worker = map.FindWorker(id);
    return worker != nullptr && worker->up() && !view_.IsSuspect(id);
  };
  // Nobody else can have the key while that one's lease lasts.
  if (answers(claimant)) return claimant;
  for (const WorkerId head : blob ? map.HeadsOf(blob) : std::vector<WorkerId>()) {
    const bool drained = map.FindWorker(head)->drain() == pb::Worker::DRAINED;
    if (answers(head) && !drained && !shunned_.contains(head)) return head;
  }
  std::vector<WorkerId> shunned;
  shunned.reserve(shunned_.size());
  for (const auto& [worker, until] : shunned_) shunned.push_back(worker);
  const BlobId lot{Hash64(key), 0};
  for (const std::vector<WorkerId>& excluded : {shunned, std::vector<WorkerId>()}) {
    const auto chosen = cluster::ChooseAnswering(view_, map, lot, 0, {}, excluded, 1);
    if (!chosen.empty()) return chosen.front();
  }
  // The last workers are draining, and cannot finish until this is done.
  for (const pb::Worker& worker : map.message().workers()) {
    if (answers(worker.id())) return worker.id();
  }
  return 0;
}

Status LinkUpkeep::Watch() {
  if (!watched_) {
    watched_ = PCACHE_TRY(master_.Call(rpc::kMasterStatus, {})).revision();
    persister_.NoteChange();
  }
  pb::WatchRequest request;
  request.set_after(*watched_);
  request.set_wait_ns(kQueueWatchTime.count());
  const pb::WatchReply reply = PCACHE_TRY(master_.Call(rpc::kWatch, request));
  watched_ = reply.reset() ? reply.through() : std::max(*watched_, reply.through());
  if (reply.reset() ||
      std::ranges::count(reply.changes(), pb::Change::QUEUED, &pb::Change::kind) > 0) {
    persister_.NoteChange();
  }
  return {};
}

// A worker that misses this releases the dirty blobs by itself, and evicts them in time.
Status LinkUpkeep::Collect() {
  for (bool more = true; more;) {
    const pb::CollectReply collected = PCACHE_TRY(master_.Call(rpc::kCollect, {}));
    more = collected.more();
    if (collected.dead_blobs().empty()) continue;
    pb::ReleaseBlobsRequest release;
    *release.mutable_dead() = collected.dead_blobs();
    const auto map = view_.map();
    PCACHE_TRY(fan_out_.Run(map->message().workers_size(), [&](size_t i) {
      const pb::Worker& worker = map->message().workers(static_cast<int>(i));
      if (worker.up() && !view_.IsSuspect(worker.id())) {
        std::ignore = view_.worker(worker.id()).Call(rpc::kReleaseBlobs, release);
      }
      return Status();
    }));
  }
  return {};
}

}  // namespace pcache::jobs
