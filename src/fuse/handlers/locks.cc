#include <fcntl.h>

#include <cerrno>

#include "base/cancel.h"
#include "fuse/handlers/handlers.h"

namespace pcache::fuse {
namespace {

using LockType = client::FileLock::Type;

// Each waiter holds a thread, and some must be left to serve the unlock.
constexpr uint32_t kMaxLockWaiters = 512;
// close() returns before its RELEASE reaches us, so a lock can outlive its holder by a moment.
constexpr Duration kReleaseLag = 10ms;
constexpr Duration kReleasePollInterval = 2ms;

Result<client::FileLock> LockOf(const fuse_lk_in& in) {
  const bool flock = (in.lk_flags & FUSE_LK_FLOCK) != 0;
  // The kernel's owner of an flock is an address, which the next open may well get again.
  client::FileLock lock{.flock = flock,
                        .first = in.lk.start,
                        .last = in.lk.end,
                        .owner = flock ? in.fh : in.owner,
                        .pid = in.lk.pid};
  if (in.lk.type == F_RDLCK) {
    lock.type = LockType::kShared;
  } else if (in.lk.type == F_WRLCK) {
    lock.type = LockType::kExclusive;
  } else if (in.lk.type != F_UNLCK) {
    return Fail(Code::kInvalid, "unknown lock type {}", in.lk.type);
  }
  return lock;
}

uint32_t KernelLockType(LockType type) {
  if (type == LockType::kUnlock) return F_UNLCK;
  return type == LockType::kShared ? F_RDLCK : F_WRLCK;
}

// Repeats `conflicts` while the lock in the way may belong to a handle that is already closed.
template <typename Conflicts>
Status OutwaitRelease(Session& session, const LockOwner& owner, Conflicts conflicts) {
  const Instant deadline = Now() + kReleaseLag;
  while (true) {
    // Asked first: a release may end between the attempt and the question.
    const bool hopeful = session.lock_owners.AnyReleasing(owner.ino) ||
                         (Now() < deadline && session.lock_owners.AnyBesides(owner));
    if (!conflicts() || !hopeful) return {};
    PCACHE_TRY(SleepFor(kReleasePollInterval));
  }
}

}  // namespace

Result<Reply> TestLock(Session& session, Request& request) {
  const auto in = PCACHE_TRY(request.Take<fuse_lk_in>());
  const client::FileLock lock = PCACHE_TRY(LockOf(in));
  const Ino ino = PCACHE_TRY(session.files.Get(in.fh))->ino;
  Result<client::FileLock> found;
  PCACHE_TRY(OutwaitRelease(session, {.ino = ino, .flock = lock.flock, .id = lock.owner}, [&] {
    found = session.client.TestLock(ino, lock);
    return found && found->type != LockType::kUnlock;
  }));
  const client::FileLock other = PCACHE_TRY(found);
  return Reply::Of(fuse_lk_out{.lk = {.start = other.first,
                                      .end = other.last,
                                      .type = KernelLockType(other.type),
                                      .pid = other.pid}});
}

Result<Reply> SetLock(Session& session, Request& request) {
  const auto in = PCACHE_TRY(request.Take<fuse_lk_in>());
  const client::FileLock lock = PCACHE_TRY(LockOf(in));
  const auto handle = PCACHE_TRY(session.files.Get(in.fh));
  NoteUse(session, *handle);
  session.imposed_sizes.NoteCaller(handle->node, request.header().pid);
  if (lock.type == LockType::kUnlock) {
    PCACHE_TRY(session.client.SetLock(handle->ino, lock, /*wait=*/false));
    return Reply{};
  }

  const LockOwner owner{.ino = handle->ino, .flock = lock.flock, .id = lock.owner};
  PCACHE_TRY(session.lock_owners.Add(owner, in.fh));
  Status taken;
  if (request.header().opcode == FUSE_SETLKW) {
    const bool may_wait = ++session.lock_waiters <= kMaxLockWaiters;
    taken = session.client.SetLock(handle->ino, lock, may_wait);
    --session.lock_waiters;
    if (Is(taken, Code::kWouldBlock)) return Reply::Errno(ENOLCK);
  } else {
    PCACHE_TRY(OutwaitRelease(session, owner, [&] {
      taken = session.client.SetLock(handle->ino, lock, /*wait=*/false);
      return Is(taken, Code::kWouldBlock);
    }));
  }
  PCACHE_TRY(taken);
  // The client has caught up by taking the lock. Now the kernel must, before the program reads.
  if (handle->mode != IoMode::kPassthrough) {
    PCACHE_TRY(session.notifier.ShowOthersWrites(handle->node, *handle->file));
  }
  return Reply{};
}

Status EndLocks(Session& session, const LockOwner& owner) {
  const client::FileLock all{.type = LockType::kUnlock, .flock = owner.flock, .owner = owner.id};
  Status ended = session.client.SetLock(owner.ino, all, /*wait=*/false);
  session.lock_owners.Released(owner);
  return ended;
}

}  // namespace pcache::fuse
