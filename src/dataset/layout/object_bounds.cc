#include "dataset/layout/object_bounds.h"

#include "dataset/layout/layout.h"

namespace pcache::dataset::layout {
namespace {

constexpr size_t kRecentObjects = 65536;

}  // namespace

void ObjectBounds::AddObject(uint64_t size) { sizes_.Append(BytesOf(size)); }

void ObjectBounds::AddUse(ObjectIndex object, uint64_t end) {
  const size_t slot = object % kRecentObjects;
  if (slot >= recent_.size()) recent_.resize(slot + 1);
  Use& use = recent_[slot];
  if (use.object != object) Displace(use);
  use = {object, std::max(use.end, end)};
}

void ObjectBounds::Displace(Use& use) {
  if (use.end != 0) displaced_.Append(BytesOf(use));
  use = {};
}

Status ObjectBounds::Check() {
  for (Use& use : recent_) Displace(use);
  for (SpoolReader uses(displaced_, {0, displaced_.size()}); uses.remaining() > 0;) {
    const auto use = Load<Use>(PCACHE_TRY(uses.Take(sizeof(Use))).data());
    if (use.object >= object_count()) {
      return Fail(Code::kInvalid, "a file is in object {}, which was never added", use.object);
    }
    uint64_t size = 0;
    PCACHE_TRY(sizes_.Read(use.object * sizeof(size), std::as_writable_bytes(std::span(&size, 1))));
    if (use.end > size) {
      return Fail(Code::kInvalid, "a file ends at byte {} of object {}, which has only {}", use.end,
                  use.object, size);
    }
  }
  return {};
}

}  // namespace pcache::dataset::layout
