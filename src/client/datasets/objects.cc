#include "client/datasets/objects.h"

#include <algorithm>

#include "base/cancel.h"
#include "rpc/dataset_methods.h"
#include "rpc/grant.h"

namespace pcache::client {
namespace {

constexpr uint32_t kObjectsPerGroup = 512;
constexpr uint32_t kManifestGroup = UINT32_MAX;
// The old grants are good for hours yet, so readers hardly wait for a master that is down.
constexpr Duration kGrantRenewalPatience = 2s;
constexpr Duration kGrantRenewalPause = 1min;

}  // namespace

Objects::Objects(rpc::Channel& master, const pb::DatasetVersion& record)
    : master_(master), record_(record) {
  auto blobs = std::make_shared<pb::LocateObjectsReply>();
  *blobs->add_objects() = record.manifest();
  groups_[kManifestGroup] = {std::move(blobs), Now() + (rpc::kGrantLifetime / 2)};
}

Result<Objects::BlobPtr> Objects::Get(dataset::ObjectIndex object) {
  const bool is_manifest = object == kManifestObject;
  if (!is_manifest && object >= manifest_->object_count()) {
    return Fail(Code::kInvalid, "there is no object {}", object);
  }
  const uint32_t number = is_manifest ? kManifestGroup : object / kObjectsPerGroup;
  std::unique_lock lock(mutex_);
  Group& group = groups_[number];
  if (!group.blobs || Now() >= group.renew_at) {
    const bool renewing = group.blobs != nullptr;
    group.renew_at = Now() + kGrantRenewalPause;
    lock.unlock();
    const auto locate = [&] { return Locate(number); };
    auto located = renewing ? AnswerWithin(kGrantRenewalPatience, locate) : locate();
    if (!located && !renewing) return std::unexpected(std::move(located).error());
    lock.lock();
    if (located) {
      group = {std::make_shared<const pb::LocateObjectsReply>(*std::move(located)),
               Now() + (rpc::kGrantLifetime / 2)};
    }
  }
  const int place = is_manifest ? 0 : static_cast<int>(object % kObjectsPerGroup);
  return BlobPtr(group.blobs, &group.blobs->objects(place));
}

Result<pb::LocateObjectsReply> Objects::Locate(uint32_t group) const {
  pb::LocateObjectsRequest request;
  request.set_name(record_.name());
  if (group == kManifestGroup) {
    *request.add_objects() = record_.manifest();
  } else {
    const dataset::ObjectIndex first = group * kObjectsPerGroup;
    const uint32_t count = std::min(kObjectsPerGroup, manifest_->object_count() - first);
    for (uint32_t i = 0; i < count; ++i) {
      dataset::Object object = PCACHE_TRY(manifest_->GetObject(first + i));
      pb::Blob& blob = *request.add_objects();
      blob.set_key(std::move(object.key));
      blob.set_version(std::move(object.version));
      blob.set_size(object.size);
    }
  }
  auto reply = master_.Call(rpc::kLocateObjects, request);
  if (Is(reply, Code::kNotFound)) return Fail(Code::kStale, "the dataset has been removed");
  if (reply && reply->objects_size() != request.objects_size()) {
    return Fail(Code::kInternal, "the master skipped some objects");
  }
  return reply;
}

Status Objects::WithCurrent(const std::function<Status()>& use) {
  Status used = use();
  const auto refused = [&] {
    return Is(used, Code::kDenied) || Is(used, Code::kStale) || Is(used, Code::kNotFound);
  };
  if (!refused()) return used;
  {
    const std::scoped_lock lock(mutex_);
    for (auto& [number, group] : groups_) group.renew_at = {};
  }
  used = use();
  if (!refused() || Is(used, Code::kDenied)) return used;
  return Fail(Code::kStale, "the version has been removed, or its objects were changed: {}",
              used.error().message);
}

}  // namespace pcache::client
