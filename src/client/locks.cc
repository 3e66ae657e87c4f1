#include "client/locks.h"

#include "base/cancel.h"
#include "base/written_blob.h"

namespace pcache::client {
namespace {

constexpr Duration kLongestLockPause = 20ms;

pb::LockRequest LockRequestFor(Ino ino, const FileLock& lock) {
  pb::LockRequest request;
  request.set_ino(ino);
  pb::Lock& wire = *request.mutable_lock();
  wire.set_type(static_cast<pb::Lock::Type>(lock.type));
  wire.set_flock(lock.flock);
  wire.set_first(lock.first);
  wire.set_last(std::min(lock.last, FileLock().last));
  wire.set_owner(lock.owner);
  wire.set_pid(lock.pid);
  return request;
}

}  // namespace

Locks::Locks(const Services& services, OpenFiles& files, const Legacy* legacy)
    : services_(services), files_(files) {
  if (legacy == nullptr) return;
  for (const pb::LockNote& lock : legacy->locks()) {
    if (LinkNumberOf(lock.lease()) != services.session.link().number()) continue;
    const Holder holder{lock.ino(), lock.owner(), lock.flock()};
    holders_[holder] = lock.lease();
    NoteHolder(holder, lock.lease());
    inherited_.push_back(holder);
  }
}

void Locks::EndUnclaimed() {
  if (services_.session.resuming()) return;
  std::erase_if(inherited_, [this](const Holder& holder) {
    const auto& [ino, owner, flock] = holder;
    return files_.Find(ino) != nullptr || Unlock(ino, {.flock = flock, .owner = owner}).has_value();
  });
}

void Locks::NoteHolder(const Holder& holder, LeaseId lease) {
  pb::LockNote note;
  note.set_lease(lease);
  note.set_ino(std::get<0>(holder));
  note.set_owner(std::get<1>(holder));
  note.set_flock(std::get<2>(holder));
  notes_.try_emplace(holder, services_.session.estate(), Estate::Kind::kLock)
      .first->second.Write(note);
}

pb::LockRequest Locks::RequestToTake(Ino ino, const FileLock& lock) {
  pb::LockRequest request = LockRequestFor(ino, lock);
  if (const auto file = files_.Find(ino)) *request.mutable_node() = ToWire(file->ref());
  return request;
}

Status Locks::Set(Ino ino, const FileLock& lock, bool wait) {
  if (lock.type == FileLock::Type::kUnlock) return Unlock(ino, lock);
  // It may be a downgrade, which lets readers in.
  PCACHE_TRY(files_.Commit(ino));
  const pb::LockRequest request = RequestToTake(ino, lock);
  const Holder holder{ino, lock.owner, lock.flock};
  for (Duration pause = 100us;; pause = std::min(2 * pause, kLongestLockPause)) {
    const LeaseId lease = services_.session.lease();
    bool held = false;
    {
      const std::scoped_lock guard(mutex_);
      held = holders_.try_emplace(holder).first->second != 0;
      if (!held) NoteHolder(holder, lease);
    }
    if (!PCACHE_TRY(services_.session.Send(rpc::kLock, request)).has_conflict()) {
      if (lease != services_.session.lease()) continue;  // It may have gone to either.
      {
        const std::scoped_lock guard(mutex_);
        holders_[holder] = lease;
        NoteHolder(holder, lease);
        TellFile(ino);
      }
      return services_.metadata.CatchUp();
    }
    // flock gives up its old lock when it cannot convert it; two upgraders would otherwise
    // deadlock.
    if (lock.flock && (held || !wait))
      PCACHE_TRY(Unlock(ino, {.flock = true, .owner = lock.owner}));
    if (!wait) return Fail(Code::kWouldBlock, "the file is locked");
    PCACHE_TRY(SleepFor(pause));
  }
}

Status Locks::Unlock(Ino ino, const FileLock& lock) {
  const Holder holder{ino, lock.owner, lock.flock};
  LeaseId lease = 0;
  {
    const std::scoped_lock guard(mutex_);
    if (!holders_.contains(holder)) return {};
    lease = holders_.at(holder);
    // Now, so that a lock which the same owner takes meanwhile is not forgotten.
    if (lock.first == 0 && lock.last >= FileLock().last) holders_.erase(holder);
  }
  // The lock goes even if the writes cannot be committed, or nobody could ever take it.
  Status committed = files_.Commit(ino);
  const Result<pb::LockReply> unlocked =
      services_.session.Send(rpc::kLock, LockRequestFor(ino, lock));
  const std::scoped_lock guard(mutex_);
  if (!unlocked) holders_.try_emplace(holder, lease);
  if (!holders_.contains(holder)) notes_.erase(holder);
  TellFile(ino);
  return unlocked ? committed : std::unexpected(unlocked.error());
}

void Locks::TellFile(Ino ino) {
  const LeaseId current = services_.session.lease();
  LeaseId oldest = 0;
  for (auto each = holders_.lower_bound({ino, 0, false});
       each != holders_.end() && std::get<0>(each->first) == ino; ++each) {
    if (each->second != 0 && (oldest == 0 || oldest == current)) oldest = each->second;
  }
  if (const auto file = files_.Find(ino)) file->NoteLocks(oldest);
}

Result<FileLock> Locks::Test(Ino ino, const FileLock& lock) {
  pb::LockRequest request = RequestToTake(ino, lock);
  request.set_test(true);
  const pb::LockReply reply = PCACHE_TRY(services_.session.Send(rpc::kLock, request));
  if (!reply.has_conflict()) return FileLock();
  const pb::Lock& held = reply.conflict();
  return FileLock{.type = static_cast<FileLock::Type>(held.type()),
                  .flock = held.flock(),
                  .first = held.first(),
                  .last = held.last(),
                  .owner = held.owner(),
                  .pid = held.lease() == services_.session.lease() ? held.pid() : 0};
}

}  // namespace pcache::client
