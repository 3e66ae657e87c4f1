#pragma once

#include <map>
#include <string>
#include <unordered_map>

#include "client/types.h"
#include "proto/cluster.pb.h"

namespace pcache::client {

// The read-only directories that lead to a cluster's links. Immutable.
class Skeleton {
 public:
  struct Joint {
    NodeRef ref;  // With a link, if it is that link's root.
    std::string path;
  };
  using Entries = std::map<std::string, Joint, std::less<>>;

  explicit Skeleton(const pb::ClusterMap& map);

  [[nodiscard]] uint64_t version() const { return version_; }
  [[nodiscard]] const Joint& root() const { return root_; }
  // Null unless it is one of these directories.
  [[nodiscard]] const Entries* EntriesOf(Ino directory) const;
  // The roots of the links at or under one of these directories.
  [[nodiscard]] std::vector<NodeRef> LinksUnder(Ino directory) const;

  [[nodiscard]] static Node Describe(NodeRef directory);

 private:
  const uint64_t version_;
  Joint root_;
  std::unordered_map<Ino, Entries> directories_;
};

}  // namespace pcache::client
