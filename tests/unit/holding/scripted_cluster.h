#pragma once

#include <atomic>
#include <map>
#include <set>

#include "base/cancel.h"
#include "base/written_blob.h"
#include "client/router/write_router.h"
#include "rpc/holding_methods.h"
#include "rpc/upkeep_methods.h"
#include "rpc/worker_methods.h"
#include "support/results.h"
#include "support/scratch.h"
#include "worker/cluster/member.h"

namespace pcache::testing {

// Real members in this process, joined by channels that fail on command, under a map that the test
// writes. Its master releases only what the test says. Workers are numbered from 1.
class ScriptedCluster {
 public:
  static constexpr char kSecret[] = "a secret for the tests only";
  static constexpr uint32_t kLinkNumber = 7;
  static constexpr LeaseId kLease = MakeLease(kLinkNumber, 0x1234'5678'9abc'0000);

  // One process's view.
  class Party final : public cluster::View {
   public:
    explicit Party(ScriptedCluster& cluster) : cluster_(cluster) {}

    rpc::Channel& master() override { return cluster_.master_; }
    [[nodiscard]] std::shared_ptr<const cluster::Map> map() const override {
      const std::scoped_lock lock(cluster_.mutex_);
      return stale_ ? stale_ : cluster_.map_;
    }
    Result<std::shared_ptr<const cluster::Map>> Refresh() override {
      Freeze(nullptr);
      return map();
    }
    rpc::Channel& worker(WorkerId id) override {
      const std::scoped_lock lock(cluster_.mutex_);
      return lines_.try_emplace(id, *this, id).first->second;
    }
    [[nodiscard]] bool IsSuspect(WorkerId /*id*/) const override { return false; }

    // It has this map until it refreshes.
    void Freeze(std::shared_ptr<const cluster::Map> stale) {
      const std::scoped_lock lock(cluster_.mutex_);
      stale_ = std::move(stale);
    }

    std::string access_key;
    std::atomic<WorkerId> stalled = 0;  // Its calls to this one wait.
    std::atomic<uint64_t> calls = 0;
    std::atomic<uint64_t> sent_bytes = 0;

   private:
    struct Line final : rpc::Channel {
      Line(Party& from, WorkerId to) : party(from), id(to) {}
      Status Invoke(uint32_t method, const rpc::Message& request, rpc::Message& reply,
                    rpc::Payload& payload) override {
        ++party.calls;
        party.sent_bytes += payload.request.size();
        payload.access_key = party.access_key;
        if (party.map()->FindWorker(id) == nullptr) {
          return Fail(Code::kUnreachable, "worker {} has no address", id);
        }
        while (party.stalled == id) PCACHE_TRY(SleepFor(1ms));
        const std::shared_ptr<Running> running = party.cluster_.Reach(id);
        if (!running) return Fail(Code::kUnreachable, "worker {} is dead", id);
        return running->calls.Invoke(method, request, reply, payload);
      }
      Party& party;
      WorkerId id;
    };

    ScriptedCluster& cluster_;
    std::map<WorkerId, Line> lines_;
    std::shared_ptr<const cluster::Map> stale_;
  };

  ScriptedCluster() {
    master_.Handle(rpc::kJudgeBlobs, [this](const pb::JudgeBlobsRequest& request) {
      const std::scoped_lock lock(mutex_);
      pb::JudgeBlobsReply reply;
      for (const auto& item : request.items()) {
        // As the real one, which takes a blob that has no writer for finished.
        if (item.lease() == 0 || unneeded_.contains(BlobId::FromBytes(item.id())))
          reply.add_released(item.id());
      }
      return Result<pb::JudgeBlobsReply>(reply);
    });
    Edit([](pb::ClusterMap& map) {
      map.set_default_copies(2);
      pb::Link& link = *map.add_links();
      link.set_id(2);
      link.set_number(kLinkNumber);
    });
  }
  ~ScriptedCluster() {
    for (const auto& [id, node] : nodes_) Kill(id);
  }
  ScriptedCluster(const ScriptedCluster&) = delete;
  ScriptedCluster& operator=(const ScriptedCluster&) = delete;

  WorkerId Add(const std::string& rack = "", uint64_t cache_bytes = 256 * kMiB) {
    const WorkerId id = nodes_.size() + 1;
    {
      const std::scoped_lock lock(mutex_);
      nodes_.try_emplace(id, *this).first->second.cache_bytes = cache_bytes;
    }
    Start(id);
    Edit([&](pb::ClusterMap& map) {
      pb::Worker& worker = *map.add_workers();
      worker.set_id(id);
      worker.set_rack(rack);
      worker.set_up(true);
    });
    return id;
  }

  void Start(WorkerId id) {
    Node& node = nodes_.at(id);
    auto running = std::make_shared<Running>();
    std::filesystem::create_directories(CacheOf(id));
    const auto no_origin = [](LinkId /*link*/) -> Result<std::shared_ptr<origin::Origin>> {
      return Fail(Code::kInternal, "there is no origin");
    };
    running->worker = Must(
        worker::StartMember({.cache_directories = {CacheOf(id)}, .cache_bytes = node.cache_bytes},
                            {id, 1, kSecret}, node.view, no_origin, running->calls));
    const std::scoped_lock lock(mutex_);
    node.running = std::move(running);
  }

  // The map does not know.
  void Kill(WorkerId id) {
    std::unique_lock lock(mutex_);
    const std::shared_ptr<Running> running = std::move(nodes_.at(id).running);
    lock.unlock();
    while (running.use_count() > 1) std::this_thread::sleep_for(1ms);
  }

  void Edit(const std::function<void(pb::ClusterMap&)>& change) {
    const std::scoped_lock lock(mutex_);
    pb::ClusterMap message = map_ ? map_->message() : pb::ClusterMap();
    change(message);
    message.set_version(message.version() + 1);
    map_ = std::make_shared<const cluster::Map>(std::move(message));
  }

  void NotePersisted(BlobId blob) {
    const std::scoped_lock lock(mutex_);
    unneeded_.insert(blob);
  }

  [[nodiscard]] std::string CacheOf(WorkerId id) const {
    return fmt::format("{}/{}", directory_.path(), id);
  }
  [[nodiscard]] Party& ViewOf(WorkerId id) { return nodes_.at(id).view; }
  [[nodiscard]] rpc::Channel& worker(WorkerId id) { return observer_.worker(id); }

  // The living workers that have that stripe of `bytes` dirty, and serve it right.
  std::set<WorkerId> HoldersOf(BlobId blob, std::string_view bytes, uint32_t stripe) {
    const std::string_view expected = bytes.substr(stripe * kStripeBytes, kStripeBytes);
    std::set<WorkerId> holders;
    for (const auto& [id, node] : nodes_) {
      const auto dirty = worker(id).Call(rpc::kListDirty, {}).value_or(pb::ListDirtyReply());
      const auto covers = [&](const pb::ListDirtyReply::Item& item) {
        const BlobId held = BlobId::FromBytes(item.id());
        return !item.damaged() && (held == blob || held == PieceOf(blob, stripe)) &&
               OffsetOfPiece(held) + item.length() >= (stripe * kStripeBytes) + expected.size();
      };
      if (std::ranges::none_of(dirty.items(), covers)) continue;
      EXPECT_TRUE(Read(id, blob, stripe * kStripeBytes, expected.size()) == expected)
          << "worker " << id << ", stripe " << stripe;
      holders.insert(id);
    }
    return holders;
  }

  Result<std::string> Read(WorkerId id, BlobId blob, uint64_t offset, size_t length) {
    pb::ReadBlobRequest request;
    request.mutable_blob()->set_id(blob.bytes());
    request.set_offset(offset);
    request.set_reach(pb::NOWHERE);
    std::string bytes(length, '?');
    rpc::Payload payload{.reply = AsBuffer(bytes)};
    PCACHE_TRY(worker(id).Call(rpc::kReadBlob, request, payload));
    return bytes;
  }

  [[nodiscard]] uint64_t DirtyBytes(WorkerId id) {
    return Must(worker(id).Call(rpc::kWorkerStatus, {})).dirty_bytes();
  }

 private:
  struct Running {
    rpc::Dispatcher calls;
    std::unique_ptr<worker::Worker> worker;
  };
  struct Node {
    explicit Node(ScriptedCluster& cluster) : view(cluster) {}
    Party view;
    uint64_t cache_bytes = 0;
    std::shared_ptr<Running> running;
  };

  std::shared_ptr<Running> Reach(WorkerId id) {
    const std::scoped_lock lock(mutex_);
    const auto found = nodes_.find(id);
    return found != nodes_.end() ? found->second.running : nullptr;
  }

  TempDir directory_;
  rpc::Dispatcher master_;
  std::mutex mutex_;
  std::shared_ptr<const cluster::Map> map_;
  std::set<BlobId> unneeded_;
  std::map<WorkerId, Node> nodes_;
  Party observer_{*this};
};

// A client's router, writing one blob.
class BlobClient {
 public:
  BlobClient(ScriptedCluster& cluster, WorkerId home, Duration patience = 30s, uint64_t serial = 1)
      : view(cluster),
        blob(WrittenBlob(ScriptedCluster::kLease, serial, home)),
        router(view, home, 4 * kMiB, calls, patience) {}

  // Goes on with `all`, up to `end`.
  Status AppendUpTo(std::string_view all, size_t end, size_t step = kMiB - 1000) {
    pb::AppendBlobRequest request;
    request.set_id(blob.bytes());
    request.set_lease(ScriptedCluster::kLease);
    request.set_grant(grant);
    while (length < end) {
      request.set_offset(length);
      rpc::Payload payload{.request = AsBytes(all.substr(length, std::min(step, end - length)))};
      PCACHE_TRY(calls.Call(rpc::kAppendBlob, request, payload));
      length += payload.request.size();
    }
    return {};
  }

  // Says whether it has all its copies.
  Result<bool> Flush(bool durable = false) { return FlushOther(blob, length, durable); }

  Result<bool> FlushOther(BlobId other, uint64_t other_length, bool durable) {
    pb::FlushBlobsRequest request;
    request.set_durable(durable);
    pb::FlushBlobsRequest::Range& range = *request.add_ranges();
    range.set_id(other.bytes());
    range.set_length(other_length);
    range.set_grant(grant);
    return !PCACHE_TRY(calls.Call(rpc::kFlushBlobs, request)).short_of_copies();
  }

  ScriptedCluster::Party view;
  BlobId blob;
  size_t length = 0;
  std::string grant;
  rpc::Dispatcher calls;
  client::WriteRouter router;
};

}  // namespace pcache::testing
