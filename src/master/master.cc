#include "master/master.h"

#include <unistd.h>

#include "base/hash.h"
#include "base/log.h"
#include "base/periodic.h"
#include "base/trace.h"
#include "master/housekeeping.h"
#include "master/keys.h"
#include "master/leases.h"
#include "master/listing/lister.h"
#include "master/meta/check.h"
#include "master/ops/ops.h"
#include "master/persist/work.h"
#include "master/rules/enforce.h"
#include "master/rules/recount.h"
#include "master/rules/table.h"
#include "master/transact.h"
#include "master/trash/ops.h"
#include "rpc/care_methods.h"
#include "rpc/checkpoint_methods.h"
#include "rpc/master_methods.h"
#include "rpc/upkeep_methods.h"

namespace pcache::master {
namespace {

constexpr int64_t kMetadataFormat = 1;

Status CheckFormat(Transaction& txn) {
  const int64_t format = PCACHE_TRY(txn.GetNumber(keys::Format()));
  if (format > kMetadataFormat) {
    return Fail(Code::kUnsupported,
                "the metadata has format {}, but this PCache reads up to {}; upgrade it", format,
                kMetadataFormat);
  }
  txn.PutNumber(keys::Format(), kMetadataFormat);
  return {};
}

// Returns the link's root.
Result<pb::Inode> InstallLink(Tree& tree) {
  const pb::Link& link = tree.link();
  PCACHE_TRY(CheckFormat(tree.txn()));
  for (const store::Record& record : PCACHE_TRY(tree.txn().Scan(keys::Of(keys::Table::kLink), 1))) {
    const auto stored = PCACHE_TRY(Parse<pb::Link>(record.key, record.value));
    if (stored.url() != link.url()) {
      return Fail(Code::kInvalid,
                  "this state directory belongs to {}; give {} another with --state", stored.url(),
                  link.url());
    }
  }
  tree.txn().Put(keys::Of(keys::Table::kLink, link.id()), link);
  if (auto root = PCACHE_TRY(tree.GetInode(link.id()))) return std::move(*root);

  pb::Inode root;
  root.set_ino(link.id());
  root.set_link(link.id());
  *root.mutable_traits() = UsualTraits(link, S_IFDIR);
  root.set_mtime_ns(tree.now_ns());
  root.set_ctime_ns(tree.now_ns());
  root.add_names();
  root.set_source("");
  PCACHE_TRY(tree.PutInode(root));
  return root;
}

Result<pb::Empty> SyncStore(Context& context, const pb::Empty& /*request*/) {
  PCACHE_TRY(context.store.Sync());
  return pb::Empty();
}

void LogFailure(std::string_view chore, const Status& status) {
  // The leader reports a store that is down, once rather than for every link.
  if (status || Is(status, Code::kInterrupted) || Is(status, Code::kUnreachable)) return;
  LogWarning("{}: {}", chore, status.error().message);
}

template <typename Visitor>
void ForEachOperation(const Visitor& serve) {
  serve(rpc::kOpenLease, OpenLease);
  serve(rpc::kRenewLease, RenewLease);
  serve(rpc::kCloseLease, CloseLease);
  serve(rpc::kWatch, Watch);
  serve(rpc::kSyncStore, SyncStore);
  serve(rpc::kLookup, Lookup);
  serve(rpc::kGetNode, GetNode);
  serve(rpc::kReadDir, ReadDir);
  serve(rpc::kRefresh, Refresh);
  serve(rpc::kCreate, Create);
  serve(rpc::kHardLink, HardLink);
  serve(rpc::kRemove, Remove);
  serve(rpc::kRename, Rename);
  serve(rpc::kSetAttr, SetAttr);
  serve(rpc::kCommitWrites, CommitWrites);
  serve(rpc::kPublish, Publish);
  serve(rpc::kJoinFiles, JoinFiles);
  serve(rpc::kLock, Lock);
  serve(rpc::kBacklog, Backlog);
  serve(rpc::kMasterStatus, GetStatus);
  serve(rpc::kSetCacheOnly, SetCacheOnly);
  serve(rpc::kSetCheckpointRule, SetCheckpointRule);
  serve(rpc::kNoteSave, NoteSave);
  serve(rpc::kListCheckpointDirectories, ListCheckpointDirectories);
  serve(rpc::kSetRule, SetRule);
  serve(rpc::kListRules, ListRules);
  serve(rpc::kGetLimits, GetLimits);
  serve(rpc::kNoteReading, NoteReading);
  serve(rpc::kListTrash, ListTrash);
  serve(rpc::kRestore, Restore);
  serve(rpc::kEmptyTrash, EmptyTrash);
  serve(rpc::kCheckLink, CheckLink);
  serve(rpc::kProbeLink, ProbeLink);
  serve(rpc::kListWork, ListWork);
  serve(rpc::kBeginWork, BeginWork);
  serve(rpc::kFinishWork, FinishWork);
  serve(rpc::kCollect, Collect);
  serve(rpc::kJudgeBlobs, JudgeBlobs);
  serve(rpc::kListDirtyFiles, ListDirtyFiles);
  serve(rpc::kReportLoss, ReportLoss);
}

class RunningMaster final : public Master {
 public:
  RunningMaster(const Options& options, store::Store& store, std::shared_ptr<origin::Origin> origin)
      : pages_(options.pages ? options.pages
                             : std::make_shared<PageCache>(options.memory_bytes / 2)),
        leading_(options.leading),
        context_{store,   *options.clock,     options.link, std::move(origin), options.lease_ttl,
                 *pages_, leading_ != nullptr} {
    context_.lister = &lister_;
  }

  Status Start(rpc::Dispatcher& dispatcher, std::span<const LeaseId> inherited) {
    const auto root = PCACHE_TRY(Compute<pb::Inode>(context_, InstallLink));
    if (!context_.shared) {
      PCACHE_TRY(inherited.empty() ? EndAllLeases(context_.store)
                                   : EndLeasesBut(context_, inherited));
      reaper_.Spare(inherited);
      if (inherited.empty()) PCACHE_TRY(RecoverQueue(context_));
      PCACHE_TRY(context_.store.Sync());
      lister_.Prefetch({.inode = root});
    }
    Register(dispatcher);
    reaping_.emplace("leases", [this] {
      if (does_chores()) {
        LogFailure("ending leases", reaper_.Look(context_));
      } else {
        reaper_ = {};
      }
      return context_.lease_ttl / LeaseReaper::kLooksPerTtl;
    });
    housekeeping_.emplace("housekeeping", [this] {
      const Instant began = Now();
      if (does_chores()) LogFailure("housekeeping", KeepHouse(context_));
      return std::clamp<Duration>(10 * (Now() - began), 500ms, 30s);
    });
    // Apart from the housekeeping, since these may wait for the origin.
    expiring_.emplace("trash", [this] {
      const Status expired = does_chores() ? ExpireTrash(context_) : Status();
      LogFailure("emptying the trash", expired);
      return expired ? 2s : 30s;
    });
    recounting_.emplace("quotas", [this] {
      const Instant began = Now();
      if (does_chores()) LogFailure("counting quotas", RecountAll(context_));
      return std::max<Duration>({100 * (Now() - began), Duration(context_.link.refresh_ns()), 5s});
    });
    return {};
  }

  Context& context() override { return context_; }

 private:
  [[nodiscard]] bool does_chores() const { return leading_ == nullptr || *leading_; }

  void Register(rpc::Dispatcher& dispatcher) {
    ForEachOperation([&]<typename Request, typename Reply>(
                         rpc::Method<Request, Reply> method,
                         Result<Reply> (*operation)(Context&, const Request&)) {
      dispatcher.Handle(method, [this, operation](const Request& request) {
        const InHop hop(Hop::kMaster);
        return operation(context_, request);
      });
    });
  }

  const std::shared_ptr<PageCache> pages_;
  const std::atomic<bool>* const leading_;
  Context context_;
  Lister lister_{context_};
  LeaseReaper reaper_;
  std::optional<Periodic> reaping_;
  std::optional<Periodic> housekeeping_;
  std::optional<Periodic> expiring_;
  std::optional<Periodic> recounting_;
};

}  // namespace

pb::Link DefaultLink(std::string_view url) {
  pb::Link link;
  link.set_id(Hash64(url) >> 1 | 2);
  link.set_url(std::string(url));
  link.set_refresh_ns(Duration(60s).count());
  link.set_upload_delay_ns(Duration(1s).count());
  link.set_uid(getuid());
  link.set_gid(getgid());
  link.set_umask(022);
  for (const char* pattern :
       {"_SUCCESS", ".metadata", "*.index.json", "latest*", "trainer_state.json"}) {
    link.add_markers(pattern);
  }
  return link;
}

std::unordered_map<uint32_t, rpc::Dispatcher::Route> LinkRoutes() {
  std::unordered_map<uint32_t, rpc::Dispatcher::Route> routes;
  ForEachOperation([&]<typename Request, typename Reply>(rpc::Method<Request, Reply> method,
                                                         auto /*operation*/) {
    routes[method.id] = {&Request::default_instance(), &Reply::default_instance()};
  });
  return routes;
}

Result<std::unique_ptr<Master>> Start(const Options& options, store::Store& store,
                                      const origin::Resolver& origins,
                                      rpc::Dispatcher& dispatcher) {
  auto master =
      std::make_unique<RunningMaster>(options, store, PCACHE_TRY(origins(options.link.id())));
  PCACHE_TRY(master->Start(dispatcher, options.inherited_leases));
  return master;
}

}  // namespace pcache::master
