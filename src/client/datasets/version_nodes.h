#pragma once

#include "client/datasets/catalog.h"

namespace pcache::client {

// A file or directory inside a version, or its top. The `link` of its ref is the version's id.
class VersionNode {
 public:
  // Nothing if `ref` names some other kind of node. `catalog` must outlive the result.
  [[nodiscard]] static std::optional<VersionNode> Of(Catalog& catalog, const NodeRef& ref);
  // Needs no manifest.
  [[nodiscard]] static Node DescribeTop(const Catalog::Summary& version, Ino parent);

  [[nodiscard]] Result<Node> Get() const;
  [[nodiscard]] Result<Node> Lookup(std::string_view name) const;
  [[nodiscard]] Result<DirectoryPage> List(std::string_view after) const;
  [[nodiscard]] Result<std::string> ReadLink() const;

  [[nodiscard]] const Catalog::Summary& version() const { return version_; }
  [[nodiscard]] dataset::Entry entry() const { return entry_; }

 private:
  VersionNode(Catalog& catalog, const Catalog::Summary& version, dataset::Entry entry, NodeRef ref)
      : catalog_(catalog), version_(version), entry_(entry), ref_(std::move(ref)) {}

  [[nodiscard]] Status CheckDirectory() const;
  [[nodiscard]] Result<Node> Describe(const dataset::Manifest& manifest, dataset::Entry entry,
                                      Ino parent, std::string name) const;

  Catalog& catalog_;
  const Catalog::Summary& version_;
  dataset::Entry entry_;
  NodeRef ref_;
};

// The entry of the version with this id that has this inode number, if the number is of that kind.
[[nodiscard]] std::optional<dataset::Entry> EntryOfInode(uint64_t version_id, Ino ino);

// For a node whose only time is in nanoseconds.
void SetTimes(Attributes& attributes, int64_t nanoseconds);

}  // namespace pcache::client
