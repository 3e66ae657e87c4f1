#include <algorithm>

#include "base/limits.h"
#include "master/keys.h"
#include "master/leases.h"
#include "master/listing/sidecar.h"
#include "master/persist/held_objects.h"
#include "master/persist/ordering.h"
#include "master/persist/queue.h"
#include "master/persist/rebase.h"
#include "master/persist/work.h"
#include "master/transact.h"
#include "rpc/content.h"

namespace pcache::master {
namespace {

// An upload that is forgotten and lands anyway is taken for an outside change, which is safe.
constexpr int kMaxIntents = 4;
constexpr size_t kMaxPendingBytes = 400 * kKiB;
constexpr size_t kMaxBodyBytes = kMaxMessageBytes - (64 * kKiB);

// Works out what one queued key needs, from what its path means now.
class Planner {
 public:
  Planner(Tree& tree, const pb::BeginWorkRequest& request)
      : tree_(tree), request_(request), key_(request.key()) {}

  Result<pb::Work> Plan();

  // The directory whose sidecar the work is for, if it is.
  [[nodiscard]] Ino sidecar_of() const { return sidecar_of_; }

 private:
  void PlanWait();
  Status PlanRemoval();
  Status PlanUpload(Child& file);
  Status PlanMarker(const pb::Inode& directory);
  Status PlanSidecar(pb::Inode& directory);
  Result<bool> ClearTheWay(Ino replacement);
  void DescribeExpectations();
  void RecordIntent(const pb::Inode& file);
  void Claim(pb::Work::Action action);
  void Start(pb::Work::Action action);
  void Settle();

  Tree& tree_;
  const pb::BeginWorkRequest& request_;
  const std::string& key_;
  const std::string record_key_ = keys::Pending(tree_.link().id(), key_);
  pb::Pending pending_;
  pb::Work work_;
  Ino sidecar_of_ = 0;
  bool repeated_ = false;
};

Result<pb::Work> Planner::Plan() {
  PCACHE_TRY(CheckLease(tree_.txn(), request_.lease()));
  auto pending = PCACHE_TRY(GetPending(tree_, key_));
  work_.set_settled(!pending);
  if (!pending || pending->hold() != pb::Pending::NONE || PCACHE_TRY(HasMoves(tree_))) return work_;
  pending_ = std::move(*pending);
  if (pending_.lease() != 0 && pending_.lease() != request_.lease() &&
      PCACHE_TRY(tree_.txn().Has(keys::Lease(pending_.lease())))) {
    return work_;
  }
  // A master that was paused may come to a request after another has answered its repeat.
  if (pending_.lease() == request_.lease()) {
    if (request_.attempt() < pending_.attempt()) return work_;
    repeated_ = request_.attempt() == pending_.attempt();
  }

  auto holder = PCACHE_TRY(tree_.FindRowAt(PathOfKey(key_)));
  const bool for_directory = IsMarkerKey(key_) || IsSidecarKey(key_);
  const bool removal =
      !holder || !(for_directory ? IsDirectory(holder->inode) : IsFile(holder->inode));
  if (removal != pending_.removal()) {
    // The order of the queue rests on this flag, so correct it before acting on it.
    pending_.set_removal(removal);
    tree_.txn().Put(record_key_, pending_);
  } else if (removal) {
    PCACHE_TRY(PlanRemoval());
  } else if (PCACHE_TRY(UploadMustWait(tree_, key_, pending_))) {
    PlanWait();
  } else if (IsSidecarKey(key_)) {
    PCACHE_TRY(PlanSidecar(holder->inode));
  } else {
    PCACHE_TRY(for_directory ? PlanMarker(holder->inode) : PlanUpload(*holder));
  }
  return work_;
}

// What this key waits for may be a renamed file whose base an unrecorded upload has replaced.
void Planner::PlanWait() {
  if (pending_.intents().empty() || pending_.investigated()) return;
  DescribeExpectations();
  work_.set_key(key_);
  Claim(pb::Work::INVESTIGATE);
}

Status Planner::PlanRemoval() {
  const bool ours = IsMarkerKey(key_) || IsSidecarKey(key_) || IsPreservedKey(key_);
  const bool never_stored = !ours && pending_.expected().empty() && pending_.intents().empty();
  if (never_stored || (IsPreservedKey(key_) &&
                       PCACHE_TRY(tree_.txn().HasAny(keys::ObjectUses(tree_.link().id(), key_))))) {
    Settle();
    return {};
  }
  if (PCACHE_TRY(RemovalMustWait(tree_, key_, pending_, request_.uploaded_before()))) {
    PlanWait();
    return {};
  }
  if (!ours) {
    if (!PCACHE_TRY(ClearTheWay(0))) return {};
    DescribeExpectations();
  }
  Start(pb::Work::DELETE);
  return {};
}

Status Planner::PlanUpload(Child& file) {
  const pb::Content& content = file.inode.content();
  if (pending_.intents().empty() && rpc::IsWholeObject(content) && content.base().key() == key_ &&
      content.base().version() == pending_.expected()) {
    const Revision since = pending_.since();
    Settle();
    return NoteStored(tree_, key_, file, pending_.expected(), since);
  }
  if (!PCACHE_TRY(ClearTheWay(file.inode.ino()))) return {};
  DescribeExpectations();
  RecordIntent(file.inode);
  work_.set_write_id(pending_.intents().rbegin()->write_id());
  *work_.mutable_content() = content;
  Start(pb::Work::UPLOAD);
  return {};
}

Status Planner::PlanMarker(const pb::Inode& directory) {
  bool implied = false;
  PCACHE_TRY(tree_.ForEachChild(directory, {}, Freshness::kAny, [&](Child& child) -> Result<bool> {
    implied = IsFile(child.inode) || IsDirectory(child.inode);
    return !implied;
  }));
  if (implied) {
    Settle();
  } else {
    Start(pb::Work::WRITE);
  }
  return {};
}

Status Planner::PlanSidecar(pb::Inode& directory) {
  sidecar_of_ = directory.ino();
  Start(pb::Work::WRITE);
  if (directory.has_sidecar()) return {};
  directory.set_has_sidecar(true);
  return tree_.PutInode(directory);
}

// Whether the version at the key may be destroyed. If a dataset or another file needs it, plans a
// copy instead.
Result<bool> Planner::ClearTheWay(Ino replacement) {
  pb::Blob doomed;
  doomed.set_key(key_);
  doomed.set_version(pending_.expected());
  if (const auto held = PCACHE_TRY(FindHoldAtRisk(tree_.txn(), doomed))) {
    Claim(pb::Work::PRESERVE);
    work_.set_key(held->spare_key());
    work_.set_expected("");  // A late repeat must not give the copy another version.
    *work_.mutable_content() = rpc::WholeObject(held->object());
    return false;
  }
  bool clear = true;
  const auto visit = [&](const store::Record& use) -> Result<bool> {
    const Ino ino = keys::UserOf(use.key);
    auto user = ino == replacement ? std::nullopt : PCACHE_TRY(tree_.GetInode(ino));
    if (!user) return true;
    const pb::Blob base =
        (IsSameObject(user->content().base(), doomed) ? user->content() : user->fallback()).base();
    if (!IsSameObject(base, doomed)) return true;
    if (PCACHE_TRY(RepointToOtherName(tree_, *user, key_))) {
      PCACHE_TRY(tree_.PutInode(*user));
      return true;
    }
    if (user->names().empty()) {
      const Revision unlinked =
          PCACHE_TRY(tree_.txn().RevisionOf(keys::Of(keys::Table::kOrphan, ino)));
      const Holds holds = PCACHE_TRY(ReadHolds(tree_.txn()));
      if (!holds.open.contains(ino)) return clear = holds.seen_by_all >= unlinked;
    }
    Claim(pb::Work::PRESERVE);
    work_.set_key(PCACHE_TRY(PreservedKey(tree_, base, pending_.since())));
    *work_.mutable_content() = rpc::WholeObject(base);
    return clear = false;
  };
  PCACHE_TRY(tree_.txn().ForEach(keys::ObjectUses(tree_.link().id(), key_), visit));
  return clear;
}

void Planner::DescribeExpectations() {
  work_.set_expected(pending_.expected());
  for (const auto& intent : pending_.intents()) work_.add_earlier_write_ids(intent.write_id());
}

void Planner::RecordIntent(const pb::Inode& file) {
  pending_.clear_investigated();
  auto& intents = *pending_.mutable_intents();
  const bool repeat = !intents.empty() && intents.rbegin()->ino() == file.ino() &&
                      intents.rbegin()->content().sequence() == file.content().sequence();
  if (!repeat) intents.Add()->set_write_id(BlobId::Random().hex());
  intents.rbegin()->set_ino(file.ino());
  *intents.rbegin()->mutable_content() = file.content();
  while (intents.size() > kMaxIntents ||
         (intents.size() > 1 && pending_.ByteSizeLong() > kMaxPendingBytes)) {
    intents.erase(intents.begin());
  }
}

void Planner::Claim(pb::Work::Action action) {
  work_.set_action(action);
  work_.set_link(tree_.link().id());
  pending_.set_lease(request_.lease());
  pending_.set_attempt(request_.attempt());
  pending_.set_worker(request_.worker());
  tree_.txn().Put(record_key_, pending_);
}

// Claims the key for work that covers every change so far.
void Planner::Start(pb::Work::Action action) {
  work_.set_key(IsSidecarKey(key_) ? SidecarObject(key_.substr(0, key_.size() - 1)) : key_);
  // The work that is really done may be the first answer, which covers less.
  if (!repeated_) {
    pending_.clear_next_since();
    pending_.clear_first_ns();
  }
  Claim(action);
}

void Planner::Settle() {
  tree_.txn().Delete(record_key_);
  work_.set_settled(true);
}

// Under the worker's claim, and with the worker to report it.
Status PutLargeBody(origin::Origin& origin, pb::Work& work) {
  const auto read = [&work](uint64_t offset, ByteBuffer out) {
    std::ranges::copy(AsBytes(work.body()).subspan(offset, out.size()), out.begin());
    return Status();
  };
  PCACHE_TRY(origin.Put({.key = work.key(), .size = work.body().size(), .read = read}));
  work.clear_body();
  work.set_written(true);
  return {};
}

}  // namespace

Result<pb::Work> BeginWork(Context& context, const pb::BeginWorkRequest& request) {
  if (context.link.read_only() && !context.shared) {
    return Fail(Code::kReadOnly, "it is mounted read-only; mount it writable to finish the upload");
  }
  Ino sidecar_of = 0;
  pb::Work work = PCACHE_TRY(Compute<pb::Work>(context, [&](Tree& tree) {
    Planner planner(tree, request);
    Result<pb::Work> planned = planner.Plan();
    sidecar_of = planner.sidecar_of();
    return planned;
  }));
  if (sidecar_of != 0) {
    // Apart from the claim, because a walk of a busy directory would keep losing its race.
    work.set_body(PCACHE_TRY(Compute<std::string>(context, [&](Tree& tree) -> Result<std::string> {
      return ComposeSidecar(tree, PCACHE_TRY(tree.LoadDirectory(sidecar_of)));
    })));
    if (work.body().empty()) work.set_action(pb::Work::DELETE);
  }
  // The origin must never be ahead of what a power failure leaves in the store.
  if (work.action() != pb::Work::NONE) PCACHE_TRY(context.store.Sync());
  if (work.body().size() > kMaxBodyBytes) PCACHE_TRY(PutLargeBody(*context.origin, work));
  return work;
}

}  // namespace pcache::master
