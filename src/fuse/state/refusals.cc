#include "fuse/state/refusals.h"

#include <algorithm>

namespace pcache::fuse {
namespace {

// A retry can fail in the kernel, on a permission, without our hearing of it.
constexpr Duration kRetryWindow = 5s;

// Callers from outside our PID namespace all have the id 0, and are told apart by node instead.
uint64_t CallerOf(const fuse_in_header& header) {
  constexpr uint64_t kAnonymous = 1ULL << 63;
  return header.pid != 0 ? header.pid : kAnonymous | header.nodeid;
}

}  // namespace

void Refusals::Add(const fuse_in_header& refused, Ino to_write) {
  const Instant now = Now();
  const std::scoped_lock lock(mutex_);
  std::erase_if(by_caller_, [&](const auto& item) { return item.second.expires < now; });
  by_caller_[CallerOf(refused)] = {
      .node = refused.nodeid, .to_write = to_write, .expires = now + kRetryWindow};
}

void Refusals::NoteLookup(const fuse_in_header& lookup, NodeId found) {
  const std::scoped_lock lock(mutex_);
  const auto refusal = by_caller_.find(lookup.pid);
  if (refusal == by_caller_.end()) return;
  if (found == 0) {
    by_caller_.erase(refusal);
    return;
  }
  refusal->second.node = found;
  refusal->second.expires = Now() + kRetryWindow;
}

bool Refusals::IsRetry(const fuse_in_header& open) const {
  const std::scoped_lock lock(mutex_);
  const auto refusal = by_caller_.find(CallerOf(open));
  return refusal != by_caller_.end() && refusal->second.node == open.nodeid &&
         Now() <= refusal->second.expires;
}

void Refusals::Remove(const fuse_in_header& open) {
  const std::scoped_lock lock(mutex_);
  by_caller_.erase(CallerOf(open));
}

bool Refusals::AwaitsWriter(Ino ino) const {
  const std::scoped_lock lock(mutex_);
  return std::ranges::any_of(by_caller_, [&](const auto& item) {
    return item.second.to_write == ino && Now() <= item.second.expires;
  });
}

}  // namespace pcache::fuse
