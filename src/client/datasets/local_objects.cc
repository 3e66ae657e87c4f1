#include "client/datasets/local_objects.h"

#include "base/cancel.h"

namespace pcache::client {
namespace {

constexpr Duration kLocalAskingPause = 250ms;
// For an object that is whole here and still cannot be mapped.
constexpr Duration kLocalRefusalPause = 2s;
constexpr Duration kMappingSweepInterval = 1s;
constexpr Duration kMappingLifetime = 30s;

uint64_t CopiedBytesOf(const Mapping& mapping) {
  const uint64_t size = mapping.bytes().size();
  return size < kMinLentBytes ? RoundUp(size, 4 * kKiB) : 0;
}

}  // namespace

// The time between two unmappings. What is unmapped at its end lasts until no View is left of it
// or of an earlier one.
struct LocalObjects::Era {
  std::vector<std::unique_ptr<Mapping>> retired;
  std::shared_ptr<Era> next;
};

LocalObjects::LocalObjects(const dataset::Manifest& manifest, Supply& supply, bool enabled,
                           uint64_t max_copied_bytes)
    : manifest_(manifest),
      supply_(supply),
      enabled_(enabled),
      max_copied_bytes_(max_copied_bytes),
      slots_(manifest.object_count()),
      era_(std::make_shared<Era>()) {}

LocalObjects::View LocalObjects::Look() {
  const std::scoped_lock lock(mutex_);
  return {*this, era_};
}

bool LocalObjects::Map(std::span<const dataset::ObjectIndex> objects, bool now) {
  if (!enabled_) return false;
  const Instant asked_at = Now();
  bool any = false;
  std::vector<ObjectRange> due;
  for (const dataset::ObjectIndex object : objects) {
    Slot& slot = slots_[object];
    if (slot.mapping != nullptr) {
      any = true;
    } else if (now || asked_at >= slot.ask_at.load()) {
      slot.ask_at = asked_at + kLocalAskingPause;
      due.push_back({.object = object});
    }
  }
  if (due.empty()) return any;
  const Result<std::vector<bool>> whole = supply_.AreHere(due);
  for (size_t i = 0; whole && i < due.size() && !Cancelled(); ++i) {
    if (!(*whole)[i]) continue;
    if (const Status mapped = MapOne(due[i].object)) {
      any = true;
    } else {
      // One that memory has no room for is among many.
      slots_[due[i].object].ask_at =
          Now() + (Is(mapped, Code::kWouldBlock) ? kMappingLifetime : kLocalRefusalPause);
    }
  }
  return any;
}

Status LocalObjects::MapOne(dataset::ObjectIndex object) {
  const uint64_t size = PCACHE_TRY(manifest_.GetObject(object)).size;
  std::unique_ptr<Mapping> mapping;
  if (size < kMinLentBytes) {
    mapping = PCACHE_TRY(Copy(object, size));
  } else {
    const std::unique_ptr<Descriptor> lent = PCACHE_TRY(supply_.Borrow(object, Lend::kFromMemory));
    mapping = PCACHE_TRY(Mapping::OfFile(lent->fd(), size));
  }

  const std::scoped_lock lock(mutex_);
  if (held_.contains(object)) return {};
  copied_bytes_ += CopiedBytesOf(*mapping);
  slots_[object].mapping = mapping.get();
  held_[object] = {std::move(mapping), Now()};
  if (!sweeper_) {
    sweeper_.emplace("pcache-unmap", [this, first = true]() mutable {
      if (!std::exchange(first, false)) Sweep();
      return kMappingSweepInterval;
    });
  }
  return {};
}

Result<std::unique_ptr<Mapping>> LocalObjects::Copy(dataset::ObjectIndex object, uint64_t size) {
  if (const std::scoped_lock lock(mutex_); copied_bytes_ + size > max_copied_bytes_) {
    return Fail(Code::kNoSpace, "enough has been copied");
  }
  std::unique_ptr<Mapping> copy = PCACHE_TRY(Mapping::Blank(size));
  PCACHE_TRY(supply_.Read(object, 0, copy->room()));
  return copy;
}

void LocalObjects::Shun(dataset::ObjectIndex object, Duration duration) {
  slots_[object].ask_at = Now() + duration;
  Unmap({&object, 1});
}

void LocalObjects::Unmap(std::span<const dataset::ObjectIndex> objects) {
  std::shared_ptr<Era> ended;  // Outlives the lock, since unmapping takes time.
  const std::scoped_lock lock(mutex_);
  for (const dataset::ObjectIndex object : objects) {
    auto held = held_.extract(object);
    if (held.empty()) continue;
    slots_[object].mapping = nullptr;
    copied_bytes_ -= CopiedBytesOf(*held.mapped().mapping);
    era_->retired.push_back(std::move(held.mapped().mapping));
  }
  if (era_->retired.empty()) return;
  era_->next = std::make_shared<Era>();
  ended = std::exchange(era_, std::shared_ptr(era_->next));
}

void LocalObjects::Sweep() {
  std::vector<ObjectRange> mapped;
  std::vector<bool> old;
  {
    const std::scoped_lock lock(mutex_);
    for (const auto& [object, held] : held_) {
      mapped.push_back({.object = object, .range = {.length = 1}});  // It goes whole, if at all.
      old.push_back(Now() - held.since > kMappingLifetime);
    }
  }
  // While the worker is away nothing is evicted, and nothing could be borrowed again.
  const Result<std::vector<bool>> here = supply_.AreHere(mapped);
  if (!here) return;
  std::vector<dataset::ObjectIndex> leaving;
  for (size_t i = 0; i < mapped.size(); ++i) {
    if (old[i] || !(*here)[i]) leaving.push_back(mapped[i].object);
  }
  Unmap(leaving);
}

}  // namespace pcache::client
