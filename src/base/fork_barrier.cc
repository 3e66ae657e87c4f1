#include "base/fork_barrier.h"

#include <pthread.h>

namespace pcache {
namespace {

// It prefers the writer, or busy threads could put a fork off for ever.
pthread_rwlock_t fork_lock = PTHREAD_RWLOCK_WRITER_NONRECURSIVE_INITIALIZER_NP;
// How many reasons this thread has to hold it, in either way.
thread_local int fork_lock_depth = 0;

}  // namespace

void ForkBarrier::Raise() {
  if (fork_lock_depth++ == 0) pthread_rwlock_rdlock(&fork_lock);
}

void ForkBarrier::Lower() {
  if (--fork_lock_depth == 0) pthread_rwlock_unlock(&fork_lock);
}

void ForkBarrier::Exclude() {
  if (fork_lock_depth++ == 0) pthread_rwlock_wrlock(&fork_lock);
}

void ForkBarrier::Readmit() { Lower(); }

void ForkBarrier::ReadmitInChild() {
  // Unlocking would not do: the lock counts waiters that the child lacks.
  fork_lock = PTHREAD_RWLOCK_WRITER_NONRECURSIVE_INITIALIZER_NP;
  fork_lock_depth = 0;
}

}  // namespace pcache
