#include "store/etcd/etcd_store.h"

#include <algorithm>

#include "store/commit_limits.h"
#include "store/etcd/committer.h"
#include "store/etcd/gauge.h"
#include "store/etcd/upkeep.h"

// A transaction of the master reads a dozen keys, and etcd takes 0.4 ms over each. So reads are
// answered from a local copy (Mirror) once it is known to be current (Barrier), and concurrent
// commits travel together (Committer).
namespace pcache::store {
namespace etcd {
namespace {

constexpr Duration kLongestFollowerLag = 100ms;

class EtcdStore final : public Store {
 public:
  EtcdStore(std::unique_ptr<Client> client, std::string_view prefix,
            std::unique_ptr<RocksTable> table)
      : client_(std::move(client)),
        layout_(prefix),
        table_(std::move(table)),
        mirror_(*client_, layout_, *table_) {}

  Status Start(uint64_t quota_bytes) {
    PCACHE_TRY(mirror_.Start());
    barrier_.emplace(*client_, mirror_);
    committer_.emplace(*client_, layout_, *table_, mirror_, *barrier_);
    gauge_.emplace(*client_, quota_bytes);
    upkeep_.emplace(*client_, *gauge_);
    return {};
  }

  Result<std::unique_ptr<Snapshot>> Read() override {
    PCACHE_TRY(barrier_->Pass());
    return table_->Read();
  }

  std::unique_ptr<Snapshot> Guess() override { return committer_->Guess(); }

  Result<Revision> Apply(const Commit& commit) override {
    PCACHE_TRY(CheckLimits(commit));
    if (commit.mutations.empty()) {
      PCACHE_CHECK(commit.guessed_at == 0);
      PCACHE_TRY(barrier_->Pass());
      return table_->Check(commit);
    }
    if (const Status room = gauge_->CheckRoom(); !room && PCACHE_TRY(OnlyGrows(commit))) {
      return std::unexpected(room.error());
    }
    const Revision revision = PCACHE_TRY(committer_->Apply(commit));
    gauge_->Wrote(commit);
    return revision;
  }

  Status Sync() override { return {}; }

  Result<Changes> WatchPrefix(std::string_view prefix, Revision after, size_t limit,
                              Duration wait) override {
    // Followers ask all the time, and what they miss now comes in their next answer.
    const bool recent_enough = wait > 0s && barrier_->Covers(Now() - kLongestFollowerLag) &&
                               after <= table_->Read()->revision();
    if (!recent_enough) PCACHE_TRY(barrier_->Pass());
    return table_->changes().After(prefix, after, limit, wait);
  }

  Result<Usage> Measure() override { return gauge_->Measure(); }

  Status Maintain() override {
    // Another cluster's history is not ours to compact.
    PCACHE_TRY(barrier_->Pass());
    return upkeep_->Run();
  }

 private:
  // Whether the commit adds a key and deletes none.
  Result<bool> OnlyGrows(const Commit& commit) {
    if (!std::ranges::all_of(commit.mutations,
                             [](const auto& each) { return each.value.has_value(); })) {
      return false;
    }
    const std::unique_ptr<Snapshot> snapshot = PCACHE_TRY(Read());
    for (const Commit::Mutation& mutation : commit.mutations) {
      if (!PCACHE_TRY(snapshot->Get(mutation.key))) return true;
    }
    return false;
  }

  const std::unique_ptr<Client> client_;
  const Layout layout_;
  const std::unique_ptr<RocksTable> table_;
  Mirror mirror_;
  std::optional<Barrier> barrier_;
  std::optional<Committer> committer_;
  std::optional<Gauge> gauge_;
  std::optional<Upkeep> upkeep_;
};

Result<std::unique_ptr<Store>> OpenAt(const Url& url, const EtcdOptions& options) {
  if (options.scratch_directory.empty())
    return Fail(Code::kInvalid, "it needs a scratch directory");
  std::unique_ptr<Client> client = PCACHE_TRY(Client::New(options, url));
  std::unique_ptr<RocksTable> table = PCACHE_TRY(RocksTable::Open(
      options.scratch_directory, options.memory_bytes, RocksTable::Lifetime::kDisposable));
  auto store = std::make_unique<EtcdStore>(std::move(client), url.prefix, std::move(table));
  const Status started = store->Start(options.quota_bytes);
  if (Is(started, Code::kUnreachable)) {
    const bool tls = !options.ca_file.empty() || !options.key_file.empty();
    return Fail(
        Code::kUnreachable, "{}; check the addresses, and {}", started.error().message,
        tls ? "that etcd uses TLS, that its certificate names them and is signed by the CA, "
              "and that it accepts the client certificate"
            : "give a CA file if etcd uses TLS");
  }
  PCACHE_TRY(started);
  return store;
}

}  // namespace
}  // namespace etcd

Result<std::unique_ptr<Store>> OpenEtcdStore(const EtcdOptions& options) {
  const etcd::Url url = PCACHE_TRY(etcd::ParseUrl(options.url));
  Result<std::unique_ptr<Store>> store = etcd::OpenAt(url, options);
  if (!store) return Wrap(store.error(), "open " + url.Canonical());
  return store;
}

}  // namespace pcache::store
