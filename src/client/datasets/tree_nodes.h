#pragma once

#include <mutex>
#include <unordered_set>

#include "client/datasets/outer_nodes.h"

namespace pcache::client {

// All that is at or under `.datasets`. Its calls follow Client's, for nodes that it has.
// Thread-safe.
class TreeNodes {
 public:
  // `client` must outlive it.
  TreeNodes(Client& client, const TreeOptions& options);

  [[nodiscard]] bool Has(const NodeRef& ref);
  [[nodiscard]] Node Top() const { return outer_.Top(); }
  void CatchUp() { catalog_.Expire(); }

  [[nodiscard]] Result<Node> Get(const NodeRef& ref);
  [[nodiscard]] Result<Node> Lookup(const NodeRef& directory, std::string_view name);
  [[nodiscard]] Result<DirectoryPage> List(const NodeRef& directory, std::string_view after);
  [[nodiscard]] Result<std::string> ReadLink(const NodeRef& ref);
  [[nodiscard]] Result<std::string> GetXattr(const NodeRef& ref, std::string_view name);
  [[nodiscard]] Result<std::unique_ptr<File>> Open(const NodeRef& ref);
  [[nodiscard]] bool IsOpen(Ino ino);

  // Takes the leading files that are in one version off `files`, and adds theirs to `measured`.
  [[nodiscard]] Status Measure(std::span<const NodeRef>& files, std::vector<Residency>& measured);
  [[nodiscard]] Status Warm(const NodeRef& file, ByteRange range, uint32_t replicas);
  // These two act on the whole object that the file is in.
  [[nodiscard]] Result<uint64_t> Evict(const NodeRef& file);
  [[nodiscard]] Status SetPinned(const NodeRef& file, bool pinned, uint32_t replicas);

 private:
  struct Bytes {
    std::shared_ptr<VersionReader> reader;  // Null if it has none.
    ObjectRange where;
  };
  [[nodiscard]] Result<Bytes> BytesOf(const NodeRef& file);
  // Counts the file as open for as long as the result lives, and keeps its reader that long.
  [[nodiscard]] std::shared_ptr<const void> Hold(Ino ino, std::shared_ptr<VersionReader> reader);

  Catalog catalog_;
  OuterNodes outer_;
  std::mutex mutex_;
  std::unordered_multiset<Ino> open_;  // Guarded by mutex_.
};

}  // namespace pcache::client
