#include "jobs/upkeep.h"

#include "base/log.h"
#include "client/release.h"
#include "jobs/upkeep/audit.h"
#include "jobs/upkeep/persister.h"
#include "jobs/upkeep/uploader.h"
#include "rpc/upkeep_methods.h"
#include "rpc/worker_methods.h"

namespace pcache::jobs {
namespace {

constexpr Duration kCollectInterval = 250ms;

class StandingJobs final : public Upkeep {
 public:
  StandingJobs(client::LinkClient& client, const origin::Resolver& origins)
      : client_(client),
        uploader_(client, origins, 0, Uploader::kParallel),
        persister_(client.master(),
                   [this](const pb::ListWorkReply& due, Revision uploaded_before) {
                     return uploader_.Take(due.keys(), uploaded_before);
                   }),
        changes_(client.Subscribe([this](const client::Change& change) {
          using Kind = client::Change::Kind;
          if (change.kind == Kind::kQueued || change.kind == Kind::kEverything)
            persister_.NoteChange();
        })),
        collector_("collect", [this] { return Step(); }) {}

 private:
  Duration Step() {
    const Instant began = Now();
    if (const Status done = Collect(); !done && !Is(done, Code::kInterrupted)) {
      LogWarning("collecting garbage: {}", done.error().message);
    }
    // A pass looks at every dirty blob, so there are fewer when there are many.
    return std::clamp<Duration>(10 * (Now() - began), kCollectInterval, 5s);
  }

  Status Collect() {
    for (bool more = true; more;) {
      const pb::CollectReply collected = PCACHE_TRY(client_.master().Call(rpc::kCollect, {}));
      more = collected.more();
      if (collected.dead_blobs().empty()) continue;
      pb::ReleaseBlobsRequest release;
      *release.mutable_dead() = collected.dead_blobs();
      PCACHE_TRY(client_.worker().Call(rpc::kReleaseBlobs, release));
    }
    const auto left = PCACHE_TRY(client::ReleasePersistedBlobs(client_.master(), client_.worker()));
    if (left.damaged > damaged_) PCACHE_TRY(AuditDirtyFiles(client_, Audit::kAfterDamage));
    damaged_ = left.damaged;
    return {};
  }

  client::LinkClient& client_;
  uint64_t damaged_ = 0;  // Dirty blobs, as of the last audit.
  Uploader uploader_;
  Persister persister_;
  client::Client::Subscription changes_;
  Periodic collector_;
};

}  // namespace

Result<std::unique_ptr<Upkeep>> StartUpkeep(client::LinkClient& client,
                                            const origin::Resolver& origins) {
  PCACHE_TRY(AuditDirtyFiles(client, Audit::kAfterRestart));
  return std::make_unique<StandingJobs>(client, origins);
}

}  // namespace pcache::jobs
