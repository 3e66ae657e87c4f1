#include "base/stall.h"

namespace pcache {
namespace {

thread_local StallWatch* watch_of_thread = nullptr;

}  // namespace

StallWatch::Scope::Scope(StallWatch& watch) { watch_of_thread = &watch; }

StallWatch::Scope::~Scope() { watch_of_thread = nullptr; }

bool StallWatch::stalled() const {
  const std::scoped_lock lock(mutex_);
  return stuck_ != nullptr && (*stuck_)();
}

MayStall::MayStall(std::function<bool()> stuck) : stuck_(std::move(stuck)) { Publish(&stuck_); }

MayStall::~MayStall() { Publish(nullptr); }

void MayStall::Publish(const std::function<bool()>* stuck) {
  if (watch_of_thread == nullptr) return;
  const std::scoped_lock lock(watch_of_thread->mutex_);
  watch_of_thread->stuck_ = stuck;
}

}  // namespace pcache
