#include "fuse/state/refusals.h"

#include <algorithm>
#include <vector>

#include "proto/estate.pb.h"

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

void Refusals::Inherit(const std::set<uint64_t>& unanswered) {
  const std::scoped_lock lock(mutex_);
  for (auto& [note, kept] : estate_->Inherit<pb::RefusalNote>(Estate::Kind::kRefusal)) {
    if (unanswered.contains(kept.request()) ||
        Duration(kept.expires_ns()) < Now().time_since_epoch())
      continue;
    by_caller_[kept.caller()] = {.node = kept.node(),
                                 .expires = Now() + kRetryWindow,
                                 .request = kept.request(),
                                 .note = std::move(note)};
  }
}

void Refusals::Keep(uint64_t caller, Refusal& refusal) {
  if (!refusal.note) refusal.note = {estate_, Estate::Kind::kRefusal};
  pb::RefusalNote kept;
  kept.set_caller(caller);
  kept.set_request(refusal.request);
  kept.set_node(refusal.node);
  kept.set_expires_ns(Duration(refusal.expires.time_since_epoch()).count());
  refusal.note.Write(kept);
}

void Refusals::Add(const fuse_in_header& refused, Ino to_write) {
  Remove(refused);
  const std::scoped_lock lock(mutex_);
  Keep(CallerOf(refused), by_caller_[CallerOf(refused)] = {.node = refused.nodeid,
                                                           .to_write = to_write,
                                                           .expires = Now() + kRetryWindow,
                                                           .request = refused.unique});
}

bool Refusals::Follows(const fuse_in_header& lookup, std::string_view name) const {
  const std::scoped_lock lock(mutex_);
  const auto found = by_caller_.find(lookup.pid);
  if (found == by_caller_.end() || Now() > found->second.expires) return false;
  const std::optional<Entry>& missing = found->second.missing;
  return !missing || (missing->directory == lookup.nodeid && missing->name == name);
}

void Refusals::NoteLookup(const fuse_in_header& lookup, std::string_view name, NodeId found,
                          std::unique_ptr<client::File> file) {
  const std::scoped_lock lock(mutex_);
  Refusal& refusal = by_caller_[lookup.pid];
  refusal.node = found;
  refusal.expires = Now() + kRetryWindow;
  refusal.missing.reset();
  if (found == 0) refusal.missing = Entry{.directory = lookup.nodeid, .name = std::string(name)};
  refusal.file.swap(file);
  Keep(lookup.pid, refusal);
}

bool Refusals::IsRetry(const fuse_in_header& open) const {
  const std::scoped_lock lock(mutex_);
  const auto refusal = by_caller_.find(CallerOf(open));
  return refusal != by_caller_.end() && refusal->second.node == open.nodeid &&
         Now() <= refusal->second.expires;
}

void Refusals::Remove(const fuse_in_header& open) {
  std::vector<std::unique_ptr<client::File>> files;  // Closed after the lock is released.
  const std::scoped_lock lock(mutex_);
  for (auto it = by_caller_.begin(); it != by_caller_.end();) {
    if (it->first == CallerOf(open) || Now() > it->second.expires) {
      files.push_back(std::move(it->second.file));
      it = by_caller_.erase(it);
    } else {
      ++it;
    }
  }
}

bool Refusals::AwaitsWriter(Ino ino) const {
  const std::scoped_lock lock(mutex_);
  return std::ranges::any_of(by_caller_, [&](const auto& item) {
    return item.second.to_write == ino && Now() <= item.second.expires;
  });
}

}  // namespace pcache::fuse
