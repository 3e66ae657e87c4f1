// Beside each worker: an uploader for every link that has given it work lately.

#include <map>

#include "base/cancel.h"
#include "base/periodic.h"
#include "client/router/router.h"
#include "cluster/link_channel.h"
#include "jobs/cluster/cluster_jobs.h"
#include "jobs/upkeep/uploader.h"
#include "rpc/holding_methods.h"

namespace pcache::jobs {
namespace {

// A page of the queue, so that small files keep the threads busy from one round to the next.
constexpr size_t kMaxKeysAtExecutor = 1024;
// The scheduler has other workers to feed, and comes back with what was left.
constexpr Duration kExecutorQueuePatience = 500ms;
// For opening and closing a lease.
constexpr Duration kExecutorMasterPatience = 3s;
// Otherwise every worker would keep a lease on every link, and follow its changes.
constexpr Duration kIdleUploaderLife = 30s;

std::function<bool()> ExpiryAfter(Duration duration) {
  return [deadline = Now() + duration] { return Now() >= deadline; };
}

class Executor final : public Upkeep {
 public:
  Executor(cluster::View& view, WorkerId home, origin::Resolver origins, uint64_t memory_bytes)
      : view_(view),
        home_(home),
        origins_(std::move(origins)),
        router_(client::NewRouter(view, home, memory_bytes)) {
    sweeper_.emplace("idle-uploaders", [this] { return Sweep(); });
  }

  ~Executor() override {
    sweeper_.reset();
    const CancelScope patience(ExpiryAfter(kExecutorMasterPatience));
    links_.clear();
  }

  Result<pb::PersistKeysReply> Persist(const pb::PersistKeysRequest& request) {
    const auto found = UploaderFor(request.link());
    // Never kUnreachable, which the caller would take for our own silence.
    if (!found) return Fail(Code::kUnavailable, "cannot get a lease: {}", found.error().message);
    const std::shared_ptr<LinkUploader>& link = *found;
    const CancelScope patience(ExpiryAfter(kExecutorQueuePatience));
    pb::PersistKeysReply reply;
    reply.set_origin_down(
        !link->uploader->Take(request.keys(), request.uploaded_before()).value_or(true));
    return reply;
  }

 private:
  struct LinkUploader {
    LinkUploader(rpc::Channel& masters, LinkId link) : master(masters, link) {}

    cluster::LinkChannel master;
    std::unique_ptr<client::LinkClient> client;
    std::optional<Uploader> uploader;
    Instant last_used;  // Guarded by the executor's mutex.
  };

  Result<std::shared_ptr<LinkUploader>> UploaderFor(LinkId id) {
    std::shared_ptr<LinkUploader> made;  // If another call wins, it goes after the lock does.
    std::unique_lock lock(mutex_);
    if (!links_.contains(id)) {
      lock.unlock();
      const CancelScope patience(ExpiryAfter(kExecutorMasterPatience));
      made = std::make_shared<LinkUploader>(view_.master(), id);
      made->client = PCACHE_TRY(client::Connect(made->master, *router_, {.memory_bytes = kMiB}));
      made->uploader.emplace(*made->client, origins_, home_, kMaxKeysAtExecutor);
      lock.lock();
    }
    const std::shared_ptr<LinkUploader>& link = links_.try_emplace(id, made).first->second;
    link->last_used = Now();
    return link;
  }

  Duration Sweep() {
    const CancelScope patience(ExpiryAfter(kExecutorMasterPatience));
    std::vector<std::shared_ptr<LinkUploader>> unused;  // Likewise.
    const std::scoped_lock lock(mutex_);
    std::erase_if(links_, [&](const auto& entry) {
      const std::shared_ptr<LinkUploader>& link = entry.second;
      if (Now() - link->last_used < kIdleUploaderLife || !link->uploader->idle()) return false;
      unused.push_back(link);
      return true;
    });
    return 1s;
  }

  cluster::View& view_;
  const WorkerId home_;
  const origin::Resolver origins_;
  const std::unique_ptr<rpc::Channel> router_;

  std::mutex mutex_;
  std::map<LinkId, std::shared_ptr<LinkUploader>> links_;  // Guarded by mutex_.
  std::optional<Periodic> sweeper_;
};

}  // namespace

std::unique_ptr<Upkeep> StartExecutor(cluster::View& view, WorkerId home, origin::Resolver origins,
                                      uint64_t memory_bytes, rpc::Dispatcher& dispatcher) {
  auto executor = std::make_unique<Executor>(view, home, std::move(origins), memory_bytes);
  dispatcher.Handle(rpc::kPersistKeys, std::bind_front(&Executor::Persist, executor.get()));
  return executor;
}

}  // namespace pcache::jobs
