#include <algorithm>

#include "base/limits.h"
#include "base/log.h"
#include "master/incidents.h"
#include "master/keys.h"
#include "master/listing/lister.h"
#include "master/ops/names.h"
#include "master/persist/held_objects.h"
#include "master/persist/late_work.h"
#include "master/persist/queue.h"
#include "master/persist/rebase.h"
#include "master/persist/work.h"
#include "master/transact.h"
#include "rpc/content.h"

namespace pcache::master {
namespace {

constexpr Duration kFirstRetry = 100ms;
constexpr Duration kSlowestRetry = 5s;

std::string ConflictName(std::string_view name, size_t room) {
  const std::string suffix = ".conflict-" + BlobId::Random().hex().substr(0, 8);
  room = std::min(room, kMaxNameBytes);
  return std::string(name.substr(0, room - std::min(room, suffix.size()))) + suffix;
}

// Applies the outcome of one piece of work to its key's record and to the files concerned.
class Finisher {
 public:
  Finisher(Tree& tree, const pb::FinishWorkRequest& request, pb::Pending pending)
      : tree_(tree), request_(request), key_(request.key()), pending_(std::move(pending)) {}

  Status Finish();

  // A directory whose listing is now known to be wrong.
  [[nodiscard]] Ino outdated() const { return outdated_; }

 private:
  Status Stored();
  Status RebaseTrashed(const pb::Pending::Intent& intent, const std::string& replaced_version,
                       const pb::Blob& stored);
  Status Preserved();
  Status Conflict();
  Status SourceLost();
  void Failed();
  void Advance();

  Tree& tree_;
  const pb::FinishWorkRequest& request_;
  const std::string& key_;
  const std::string record_key_ = keys::Pending(tree_.link().id(), key_);
  pb::Pending pending_;
  Ino outdated_ = 0;
};

Status Finisher::Finish() {
  using Request = pb::FinishWorkRequest;
  pending_.clear_lease();
  if (request_.outcome() == Request::FAILED) {
    Failed();
    return {};
  }
  pending_.clear_error();
  pending_.clear_failures();
  tree_.txn().Put(record_key_, pending_);
  switch (request_.outcome()) {
    case Request::STORED:
      return Stored();
    case Request::PRESERVED:
      return Preserved();
    case Request::CONFLICT:
      return Conflict();
    case Request::SOURCE_LOST:
      return SourceLost();
    case Request::DELETED:
      pending_.clear_expected();
      pending_.clear_intents();
      Advance();
      return {};
    case Request::AS_EXPECTED:
      pending_.set_investigated(true);
      tree_.txn().Put(record_key_, pending_);
      return {};
    case Request::VANISHED:
      pending_.clear_expected();
      pending_.clear_intents();
      tree_.txn().Put(record_key_, pending_);
      return {};
    default:
      return Fail(Code::kInvalid, "unknown outcome");
  }
}

// The work covered every change up to its start; only later ones keep the key queued.
void Finisher::Advance() {
  if (pending_.next_since() == 0) {
    tree_.txn().Delete(record_key_);
    return;
  }
  pending_.set_since(pending_.next_since());
  tree_.txn().Put(record_key_, pending_);
}

Status Finisher::Stored() {
  if (IsMarkerKey(key_) || IsSidecarKey(key_)) {
    Advance();
    return {};
  }
  const auto intents = std::move(*pending_.mutable_intents());
  pending_.clear_intents();
  const auto found =
      std::ranges::find(intents, request_.write_id(), &pb::Pending::Intent::write_id);
  if (found == intents.end()) return Fail(Code::kInvalid, "unknown write id");
  const bool latest = std::next(found) == intents.end();
  const pb::Pending::Intent& intent = *found;
  const std::string replaced_version = pending_.expected();
  pending_.set_expected(request_.version());

  pb::Blob stored;
  stored.set_id(IdForUpload(intent.content()).bytes());
  stored.set_size(intent.content().size());
  stored.set_link(tree_.link().id());
  stored.set_key(key_);
  stored.set_version(request_.version());
  if (auto file = PCACHE_TRY(tree_.GetInode(intent.ino()))) {
    Rebase(*file, intent.content(), stored);
    PCACHE_TRY(tree_.PutInode(*file));
  }
  PCACHE_TRY(RebaseTrashed(intent, replaced_version, stored));

  auto holder = PCACHE_TRY(tree_.FindRowAt(key_));
  // A file that took the name during the upload was counting on the version that has now gone.
  if (holder && holder->inode.fallback().base().key() == key_ &&
      holder->inode.fallback().base().version() == replaced_version &&
      replaced_version != stored.version()) {
    *holder->inode.mutable_fallback() = rpc::WholeObject(stored);
    holder->inode.mutable_fallback()->set_inherited(true);
    PCACHE_TRY(tree_.PutInode(holder->inode));
  }
  const bool same_file = holder && holder->inode.ino() == intent.ino();
  const bool unchanged =
      same_file && holder->inode.content().sequence() == intent.content().sequence();
  if (unchanged) {
    if (pending_.missing()) Retract(tree_, pb::Incident::LOST, PathOfKey(key_));
    tree_.txn().Delete(record_key_);
    return NoteStored(tree_, key_, *holder, request_.version(), pending_.since());
  }
  if (latest && pending_.next_since() != 0) pending_.set_since(pending_.next_since());
  tree_.txn().Put(record_key_, pending_);
  return {};
}

// A copy that went to the trash during the upload, and may be back already, was counting on the
// version that has now gone.
Status Finisher::RebaseTrashed(const pb::Pending::Intent& intent,
                               const std::string& replaced_version, const pb::Blob& stored) {
  if (replaced_version.empty() || replaced_version == stored.version()) return {};
  return tree_.txn().ForEach(
      keys::ObjectUses(tree_.link().id(), key_), [&](const store::Record& use) -> Result<bool> {
        auto twin = PCACHE_TRY(tree_.GetInode(keys::UserOf(use.key)));
        if (twin && twin->ino() != intent.ino() && twin->content().base().key() == key_ &&
            twin->content().base().version() == replaced_version) {
          Rebase(*twin, intent.content(), stored);
          PCACHE_TRY(tree_.PutInode(*twin));
        }
        return !tree_.txn().half_full();
      });
}

Status Finisher::Preserved() {
  if (!IsPreservedKey(request_.copy_key())) {
    return NoteSpare(tree_.txn(), request_.source(), request_.copy_key(), request_.version());
  }
  bool used = false;
  const auto repoint = [&](const store::Record& use) -> Result<bool> {
    auto file = PCACHE_TRY(tree_.GetInode(keys::UserOf(use.key)));
    if (file && Repoint(*file, request_.source(), request_.copy_key(), request_.version())) {
      used = true;
      PCACHE_TRY(tree_.PutInode(*file));
    }
    return !tree_.txn().half_full();
  };
  PCACHE_TRY(tree_.txn().ForEach(keys::ObjectUses(tree_.link().id(), key_), repoint));
  return used ? Status() : Queue(tree_, pending_.since()).Remove(request_.copy_key());
}

Status Finisher::Conflict() {
  if (PCACHE_TRY(HasMoves(tree_))) return {};  // The path may not mean what it did; ask again.
  const auto parent = PCACHE_TRY(tree_.FindRowAt(ParentOfKey(key_)));
  auto ours = PCACHE_TRY(tree_.FindRowAt(key_));
  std::string detail = "it was changed outside before our delete arrived, so it was left there";
  if (parent && ours && IsFile(ours->inode)) {
    const pb::Inode& directory = parent->inode;
    tree_.PutRow(directory.ino(), ours->name, pb::Entry());
    EraseName(ours->inode, directory.ino(), ours->name);
    ours->name = ConflictName(ours->name,
                              tree_.context().origin->max_key_bytes() - ParentOfKey(key_).size());
    PCACHE_TRY(AddName(tree_, directory, *ours));
    detail = "it was changed outside while our write was pending; ours is kept as " + ours->name;
  }
  tree_.txn().Delete(record_key_);
  if (parent && IsDirectory(parent->inode)) {
    outdated_ = parent->inode.ino();
    tree_.txn().PutNumber(keys::ListedTime(outdated_), 0);
  }
  return Report(tree_, pb::Incident::CONFLICT, PathOfKey(key_), detail);
}

Status Finisher::SourceLost() {
  const pb::Blob& source = request_.source();
  if (!request_.copy_key().empty()) {
    // Nothing is left to preserve. The next attempt finds out what is at the key instead.
    pending_.set_expected(std::string(kNoSuchVersion));
  } else {
    auto file = PCACHE_TRY(tree_.FindRowAt(key_));
    if (!file || !IsSameObject(file->inode.content().base(), source)) return {};
    // An upload of this file under another name may be what replaced the source.
    auto twin = source.key() == key_ ? std::nullopt : PCACHE_TRY(GetPending(tree_, source.key()));
    const bool trashed = file->inode.traits().has_trashed();
    const auto may_be_ours = [&](const auto& intent) {
      return trashed || intent.ino() == file->inode.ino();
    };
    if (twin && std::ranges::any_of(twin->intents(), may_be_ours)) {
      twin->clear_investigated();
      tree_.txn().Put(keys::Pending(tree_.link().id(), source.key()), *twin);
      Failed();
      return {};
    }
    // Nobody should have to deal with the loss of what was deleted.
    if (trashed) {
      return RemoveName(tree_, PCACHE_TRY(tree_.LoadDirectory(file->inode.names(0).parent())),
                        *file);
    }
    pending_.set_hold(pb::Pending::LOST);
    PCACHE_TRY(Report(
        tree_, pb::Incident::LOST, PathOfKey(key_),
        fmt::format("it needs bytes of {}, which was changed outside before they were copied",
                    PathOfKey(source.key()))));
  }
  tree_.txn().Put(record_key_, pending_);
  return {};
}

void Finisher::Failed() {
  if (pending_.failures() == 0)
    LogWarning("cannot persist {} yet: {}", PathOfKey(key_), request_.error());
  const Duration pause =
      std::min(kSlowestRetry, kFirstRetry * (1 << std::min(pending_.failures(), 8U)));
  pending_.set_failures(pending_.failures() + 1);
  pending_.set_error(request_.error());
  pending_.set_retry_ns(tree_.now_ns() + pause.count());
  tree_.txn().Put(record_key_, pending_);
}

}  // namespace

Result<pb::Empty> FinishWork(Context& context, const pb::FinishWorkRequest& request) {
  const Ino outdated = PCACHE_TRY(Compute<Ino>(context, [&](Tree& tree) -> Result<Ino> {
    if (request.outcome() == pb::FinishWorkRequest::LATE) {
      PCACHE_TRY(UndoLateWork(tree, request));
      return 0;
    }
    PCACHE_TRY(CheckLease(tree.txn(), request.lease()));
    auto pending = PCACHE_TRY(GetPending(tree, request.key()));
    const bool unclaimed_failure =
        pending && pending->lease() == 0 && request.outcome() == pb::FinishWorkRequest::FAILED;
    const bool claimed =
        pending && pending->lease() == request.lease() && pending->attempt() == request.attempt();
    if (!claimed && !unclaimed_failure) return 0;
    Finisher finisher(tree, request, std::move(*pending));
    PCACHE_TRY(finisher.Finish());
    return finisher.outdated();
  }));
  if (outdated != 0) PCACHE_TRY(context.lister->Refresh(outdated));
  return pb::Empty();
}

}  // namespace pcache::master
