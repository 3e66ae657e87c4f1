#pragma once

#include <functional>
#include <memory>
#include <mutex>
#include <string>

#include "connect/connection.h"
#include "csi/volume.h"

namespace pcache::csi {

// The driver's connection, with the cluster's secret. It is made at its first use, since the driver
// has a mount to keep even while no master answers. Thread-safe.
class Cluster {
 public:
  using Finder = std::function<Result<connect::Target>(const connect::MountTable&)>;
  explicit Cluster(Finder find) : find_(std::move(find)) {}

  // The result is good for as long as this.
  [[nodiscard]] Result<connect::Connection*> Get();

 private:
  const Finder find_;
  std::mutex mutex_;  // Never held while connecting.
  std::unique_ptr<connect::Connection> connection_;
};

// Follows no symbolic link. With `make`, it makes those that are missing.
[[nodiscard]] Result<client::Node> ReachDirectory(client::Client& client, std::string_view path,
                                                  bool make = false);

struct Location {
  std::string path;   // With the sub-path and, for a dataset, the version's number.
  std::string scope;  // What a key must reach.
};
[[nodiscard]] Result<Location> Locate(client::Client& client, const Volume& volume);
// The dataset whose version has `path`, as NAME@vN; empty if none has.
[[nodiscard]] std::string VersionHolding(std::string_view path);

// The key that pods get for a volume at `path`, which is made at the first need.
[[nodiscard]] Result<rpc::Credential> KeyForVolume(connect::Connection& cluster,
                                                   const std::string& path, bool read_only);
// Revokes those at or under `path`.
[[nodiscard]] Status RemoveVolumeKeys(connect::Connection& cluster, const std::string& path);
// What a user's key may do. Fails with kDenied unless it is one of the cluster's.
[[nodiscard]] Result<pb::Key> CheckKey(connect::Connection& cluster, std::string_view text);

}  // namespace pcache::csi
