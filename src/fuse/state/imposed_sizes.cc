#include "fuse/state/imposed_sizes.h"

#include "base/cancel.h"

namespace pcache::fuse {

ImposedSizes::Call::Call(ImposedSizes& sizes, NodeId node, uint32_t thread)
    : sizes_(sizes), node_(node) {
  const std::scoped_lock lock(sizes_.mutex_);
  sizes_.Sweep(Now());
  serial_ = ++sizes_.calls_;
  sizes_.pending_[node_] = {.serial = serial_, .thread = thread};
  sizes_.changed_.notify_all();
}

ImposedSizes::Call::~Call() {
  const std::scoped_lock lock(sizes_.mutex_);
  const auto found = sizes_.pending_.find(node_);
  if (found == sizes_.pending_.end() || found->second.serial != serial_) return;
  if (size_) {
    found->second.size = size_;
    found->second.taken_by = Now() + kPatience;
  } else {
    sizes_.pending_.erase(found);
  }
  sizes_.changed_.notify_all();
}

void ImposedSizes::NoteCaller(NodeId node, uint32_t thread) {
  const std::scoped_lock lock(mutex_);
  const auto found = pending_.find(node);
  if (found == pending_.end() || thread == 0 || found->second.thread != thread) return;
  pending_.erase(found);
  changed_.notify_all();
}

void ImposedSizes::NoteDataEdit(NodeId node) {
  const std::scoped_lock lock(mutex_);
  const auto found = pending_.find(node);
  if (found == pending_.end() || !found->second.size) return;
  pending_.erase(found);
  changed_.notify_all();
}

template <typename Predicate>
Status ImposedSizes::Await(NodeId node, Predicate suffices) {
  std::unique_lock lock(mutex_);
  return WaitUntil(changed_, lock, Instant::max(), [&, begun = calls_] {
    const auto found = pending_.find(node);
    return found == pending_.end() || found->second.serial > begun || suffices(found->second);
  });
}

Status ImposedSizes::AwaitReply(NodeId node) {
  return Await(node, [](const Pending& call) { return call.size.has_value(); });
}

Status ImposedSizes::AwaitTakenUnless(NodeId node, uint64_t harmless_size) {
  return Await(node, [harmless_size](const Pending& call) {
    return call.size == harmless_size || call.taken_by <= Now();
  });
}

void ImposedSizes::Sweep(Instant now) {
  if (now < next_sweep_) return;
  next_sweep_ = now + kPatience;
  std::erase_if(pending_, [now](const auto& each) { return each.second.taken_by <= now; });
}

}  // namespace pcache::fuse
