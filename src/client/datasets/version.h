#pragma once

#include <memory>
#include <span>
#include <string_view>

#include "client/file.h"
#include "dataset/manifest.h"
#include "proto/dataset.pb.h"
#include "rpc/channel.h"

namespace pcache::client {

struct VersionOptions {
  // Map the objects that this node has whole, rather than read them through its worker.
  bool map_objects = true;
  // The memory for those of them that are too small to be mapped.
  uint64_t copied_bytes = 64 * kMiB;
};

// The read path of one version of a dataset, shared by every door. It holds no lease, and asks the
// master nothing for each file. Every byte is checked against the manifest: damage is kCorrupt, and
// a version that has been removed is kStale once the cache lacks it. Thread-safe; calls block and
// honour CancelScope.
class Version {
 public:
  struct Wanted {
    dataset::FileIndex file = 0;
    ByteBuffer out;  // Of exactly the file's size.
  };

  virtual ~Version() = default;

  [[nodiscard]] virtual const pb::DatasetVersion& record() const = 0;
  [[nodiscard]] virtual const dataset::Manifest& manifest() const = 0;

  // Reads whole files. What is not on this node costs one request for each worker that has some.
  [[nodiscard]] virtual Status ReadBatch(std::span<const Wanted> files) = 0;
  // For ranges of one file. It is read-only, and must not outlive the Version.
  [[nodiscard]] virtual Result<std::unique_ptr<File>> Open(dataset::FileIndex file) = 0;
  // Says that these objects will be read soon, in this order. Returns at once.
  [[nodiscard]] virtual Status Prefetch(std::span<const dataset::ObjectIndex> objects) = 0;
};

// `reference` is "NAME" or "NAME@VERSION". The channels are a Client's, and must outlive the
// result.
[[nodiscard]] Result<std::unique_ptr<Version>> OpenVersion(rpc::Channel& master,
                                                           rpc::Channel& worker,
                                                           std::string_view reference,
                                                           const VersionOptions& options);

}  // namespace pcache::client
