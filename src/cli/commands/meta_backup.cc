#include <map>

#include "base/cancel.h"
#include "base/size_text.h"
#include "cli/commands/commands.h"
#include "cli/daemon/node_flags.h"
#include "cli/meta/backup_file.h"
#include "cli/meta/bare_store.h"
#include "cli/output.h"
#include "cli/progress.h"
#include "cli/session.h"
#include "cli/units.h"
#include "master/keys.h"
#include "master/meta/disarm.h"
#include "master/meta/dump.h"
#include "rpc/care_methods.h"
#include "store/rebased_store.h"

namespace pcache::cli {
namespace {

struct BackupSummary {
  uint64_t records = 0;
  uint64_t bytes = 0;
  Revision revision = 0;
  bool of_cluster = false;
  pb::Link link;  // Of one node.

  void Add(const pb::DumpPage& page) {
    records += page.records_size();
    bytes += page.ByteSizeLong();
    revision = page.revision();
    of_cluster = page.of_cluster();
    for (const pb::DumpPage::Record& record : page.records()) {
      if (!of_cluster && record.key().starts_with(master::keys::Of(master::keys::Table::kLink)))
        link.ParseFromString(record.value());
    }
  }
  [[nodiscard]] std::string Describe() const {
    return fmt::format("{} ({})", Count(records, "record"), FormatSize(bytes));
  }
};

Status BackUpFrom(const std::string& file, const std::function<Result<pb::DumpPage>()>& next) {
  BackupSummary summary;
  Progress progress;
  PCACHE_TRY(WriteBackup(file, [&]() -> Result<pb::DumpPage> {
    if (Cancelled()) return Fail(Code::kInterrupted, "interrupted");
    pb::DumpPage page = PCACHE_TRY(next());
    summary.Add(page);
    if (page.last() && summary.records == 0) return Fail(Code::kNotFound, "the store is empty");
    progress.Update("backing up", summary.bytes, 0);
    return page;
  }));
  Print("Backed up {} to {}", summary.Describe(), file);
  return {};
}

Status BackUpBareStore(const Arguments& arguments) {
  const CancelScope interruptible = CancelOnInterrupt();
  const auto bare = PCACHE_TRY(BareStore::Open(arguments, std::nullopt));
  std::map<store::Store*, std::shared_ptr<store::Store>> rebased;
  auto dump = PCACHE_TRY(
      master::Dump::Begin([&](const std::string& url) -> Result<std::shared_ptr<store::Store>> {
        const auto found = PCACHE_TRY(bare->Find(url));
        auto& known = rebased[found.get()];
        if (!known) known = PCACHE_TRY(store::Rebased(found));
        return known;
      }));
  return BackUpFrom(arguments.operands.front(), [&] { return dump.Next(); });
}

Status RunMetaBackup(const Arguments& arguments) {
  if (arguments.Has("state") || arguments.Has("store")) return BackUpBareStore(arguments);
  const auto session = PCACHE_TRY(Session::Open(arguments, {}));
  pb::DumpRequest request;
  return BackUpFrom(arguments.operands.front(), [&]() -> Result<pb::DumpPage> {
    pb::DumpPage page = PCACHE_TRY(session->master().Call(rpc::kDump, request));
    request.set_dump(page.dump());
    request.set_page(request.page() + 1);
    return page;
  });
}

Status RestorePage(store::Store& store, const pb::DumpPage& page) {
  store::Commit commit;
  size_t bytes = 0;
  for (const pb::DumpPage::Record& record : page.records()) {
    const size_t size = record.key().size() + record.value().size();
    if (commit.mutations.size() == store::kMaxCommitOperations ||
        (bytes > 0 && bytes + size > store::kMaxCommitBytes / 2)) {
      PCACHE_TRY(store.Apply(std::exchange(commit, {})));
      bytes = 0;
    }
    commit.mutations.push_back({record.key(), record.value()});
    bytes += size;
  }
  if (!commit.mutations.empty()) PCACHE_TRY(store.Apply(commit));
  return {};
}

// A state directory with no settings counts as unused, and is cleared away.
Status KeepStateDirectory(StateDirectory& state, const BackupSummary& summary) {
  if (PCACHE_TRY(state.Load())) return {};
  pb::NodeSettings settings = PCACHE_TRY(PlanNode({}));
  if (!summary.of_cluster) *settings.mutable_link() = summary.link;
  return state.Save(settings);
}

Status RunMetaRestore(const Arguments& arguments) {
  const std::string& file = arguments.operands.front();
  const CancelScope interruptible = CancelOnInterrupt();
  BackupSummary summary;
  PCACHE_TRY(ReadBackup(file, [&](const pb::DumpPage& page) {
    summary.Add(page);
    return Status();
  }));
  if (!summary.of_cluster && arguments.Has("store")) {
    return Fail(Code::kInvalid,
                "{} is of a one-node mount, whose store is always embedded; to move to a cluster, "
                "unmount it and 'pcache link add' its origin",
                file);
  }
  const auto bare = PCACHE_TRY(BareStore::Open(
      arguments, summary.of_cluster ? connect::StateKind::kServer : connect::StateKind::kOneNode));
  const auto store = PCACHE_TRY(bare->Find(""));
  Status begun = store::BeginRestore(*store);
  if (Is(begun, Code::kExists)) {
    return Fail(Code::kExists, "{} already has metadata, which a restore never replaces; {}",
                bare->name(),
                bare->state() != nullptr ? "move that directory aside"
                                         : "add a /PREFIX to the URL, or use an empty etcd");
  }
  PCACHE_TRY(std::move(begun));
  Progress progress;
  uint64_t bytes = 0;
  master::Disarmer disarmer;
  PCACHE_TRY(ReadBackup(file, [&](pb::DumpPage page) -> Status {
    if (Cancelled()) return Fail(Code::kInterrupted, "interrupted; run it again to finish");
    progress.Update("restoring", bytes += page.ByteSizeLong(), summary.bytes);
    if (!arguments.IsOn("exact")) PCACHE_TRY(disarmer.Disarm(page));
    return RestorePage(*store, page);
  }));
  PCACHE_TRY(store::FinishRestore(*store, summary.revision));
  if (bare->state() != nullptr) PCACHE_TRY(KeepStateDirectory(*bare->state(), summary));
  Print("Restored {} into {}", summary.Describe(), bare->name());
  if (disarmer.deletions() > 0) {
    Print("Left out {} that the origin had yet to see", Count(disarmer.deletions(), "deletion"));
  }
  for (const std::string& subject : disarmer.expiries())
    Print("Turned off --delete-after for {}", subject);
  return {};
}

}  // namespace

Command MetaBackupCommand() {
  std::vector<Flag> flags = BareStoreFlags();
  flags.push_back(kClusterFlag);
  return {.name = "meta backup",
          .summary = "Copy the metadata to a file, from a PCache that is running or stopped",
          .operands = "FILE",
          .min_operands = 1,
          .max_operands = 1,
          .flags = std::move(flags),
          .run = RunMetaBackup};
}

Command MetaRestoreCommand() {
  std::vector<Flag> flags = BareStoreFlags();
  flags.push_back(
      {.name = "exact", .help = "Nothing has run since the backup: keep what was to be deleted"});
  return {.name = "meta restore",
          .summary = "Put a backup into an empty store, embedded or in etcd",
          .operands = "FILE",
          .min_operands = 1,
          .max_operands = 1,
          .flags = std::move(flags),
          .run = RunMetaRestore};
}

}  // namespace pcache::cli
