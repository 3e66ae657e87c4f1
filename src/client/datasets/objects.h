#pragma once

#include <functional>
#include <memory>
#include <mutex>
#include <unordered_map>

#include "base/clock.h"
#include "dataset/manifest.h"
#include "proto/dataset.pb.h"
#include "rpc/channel.h"

namespace pcache::client {

// Stands for a version's manifest where an object is expected.
inline constexpr dataset::ObjectIndex kManifestObject = UINT32_MAX;

// A version's objects as blobs that a worker will serve. The master is asked about hundreds at a
// time, and again only when their grants age or a worker turns one down. Thread-safe.
class Objects {
 public:
  using BlobPtr = std::shared_ptr<const pb::Blob>;

  // The references must outlive it. `record` must have just come from the master.
  Objects(rpc::Channel& master, const pb::DatasetVersion& record);
  // Until this call, which is for one thread, it knows only kManifestObject.
  void Adopt(const dataset::Manifest& manifest) { manifest_ = &manifest; }

  // Fails with kStale if the dataset has been removed.
  [[nodiscard]] Result<BlobPtr> Get(dataset::ObjectIndex object);

  // Runs `use`, which calls Get, and once more with fresh blobs if a worker has refused one: its
  // grant may have run out, or its object have been moved aside.
  [[nodiscard]] Status WithCurrent(const std::function<Status()>& use);

 private:
  struct Group {
    std::shared_ptr<const pb::LocateObjectsReply> blobs;
    Instant renew_at;
  };

  [[nodiscard]] Result<pb::LocateObjectsReply> Locate(uint32_t group) const;

  rpc::Channel& master_;
  const pb::DatasetVersion& record_;
  const dataset::Manifest* manifest_ = nullptr;

  std::mutex mutex_;  // Guards the groups. Never held over a call.
  std::unordered_map<uint32_t, Group> groups_;
};

}  // namespace pcache::client
