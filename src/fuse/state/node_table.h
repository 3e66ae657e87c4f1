#pragma once

#include <cstdint>
#include <map>
#include <mutex>
#include <optional>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "base/estate.h"
#include "base/result.h"
#include "client/types.h"
#include "fuse/state/size_bounds.h"
#include "fuse/wire/protocol.h"
#include "proto/estate.pb.h"

namespace pcache::fuse {

// A name that the kernel may have cached.
struct Entry {
  NodeId directory = 0;
  std::string name;

  auto operator<=>(const Entry&) const = default;
};

// As a pages_version: the pages are known to be wrong.
inline constexpr uint64_t kNoPagesVersion = ~uint64_t{0};

// What the kernel believes about one of its inodes. Plain data.
struct KnownNode {
  client::NodeRef ref;
  std::vector<Entry> entries;
  uint64_t lookups = 0;  // The kernel's references, which FORGET gives back.

  client::Attributes told;
  SizeBounds size;
  uint32_t truncations = 0;  // Through this mount.
  uint32_t lengthenings_begun = 0;
  uint32_t lengthenings_ended = 0;
  uint64_t outside_version = 0;  // The last one that was not zero.
  uint64_t pages_version = 0;    // The data_version that any cached pages hold.

  // The cache file that passthrough handles read. A node gets at most one, for good.
  uint64_t backing_version = 0;
  BackingId backing = 0;
  uint32_t passthrough_handles = 0;
  uint32_t plain_handles = 0;

  uint32_t edits_running = 0;  // Requests that are changing it now.
  uint32_t edits_finished = 0;
  bool pages_follow_edits = false;  // The running edits began from `pages_version`.

  bool has_pages = false;
  bool wants_pages = false;  // A direct reader turned out to map it, or to read it in small pieces.
  bool times_expired = false;  // The kernel will ask for times and links before it reports them.
  // Its file has moved on to another node. It keeps the old content for whoever has it open.
  bool retired = false;
  bool replaced = false;  // Retired because its object was replaced outside.
  bool used = true;       // Since the last search for idle nodes.

  [[nodiscard]] bool is_open() const { return plain_handles + passthrough_handles > 0; }
  // Whether the kernel would decide a permission or find the end of the file wrongly.
  [[nodiscard]] bool Misleads(const client::Attributes& actual) const;
  // Whether the kernel would report anything wrongly.
  [[nodiscard]] bool Differs(const client::Attributes& actual) const;
};

// The nodes and names that the kernel knows. Hard links share a node. Thread-safe; it calls nothing
// while it holds its lock. Methods that change a node ignore one that has been forgotten.
class NodeTable {
 public:
  // With an `estate` it keeps them there too, and begins with what that has, but no handles.
  NodeTable(const client::Node& root, uint64_t capacity_bytes, Estate* estate = nullptr);

  // These fail with kStale for a node that has been forgotten.
  [[nodiscard]] Result<KnownNode> Get(NodeId id) const;
  [[nodiscard]] Result<client::NodeRef> Ref(NodeId id) const;
  // These return 0 if there is none.
  [[nodiscard]] NodeId Find(Ino ino) const;
  [[nodiscard]] NodeId Find(const Entry& entry) const;
  [[nodiscard]] std::vector<NodeId> Children(NodeId directory) const;
  [[nodiscard]] std::vector<NodeId> All() const;
  [[nodiscard]] size_t size() const;
  // From the root of the mount, by the names that the kernel last used.
  [[nodiscard]] std::string PathOf(NodeId id) const;

  // Names.

  struct Entered {
    NodeId id = 0;
    NodeId retired = 0;  // The node that stood for this file until now, if any.
  };
  // Counts one reference, for a reply that tells the kernel that `entry` is `node`.
  [[nodiscard]] Entered Enter(const Entry& entry, const client::Node& node);
  // Returns whether the node is gone.
  bool Forget(NodeId id, uint64_t lookups);
  // Does nothing if the entry now means another node than `id`.
  void Detach(const Entry& entry, NodeId id);
  void Move(const Entry& from, const Entry& to);

  // Attributes and content.

  // Retires the node if `actual` is content that it cannot show. Returns whether it is current.
  [[nodiscard]] bool Observe(NodeId id, const client::Attributes& actual);
  void Retire(NodeId id);
  void Tell(NodeId id, const client::Attributes& attributes);
  void ExpireTimes(NodeId id);
  [[nodiscard]] bool HasPages(NodeId id) const;
  void NotePagesCached(NodeId id);
  void NotePagesWanted(NodeId id);
  void NotePagesDropped(NodeId id, uint64_t data_version);

  // Returns the node's inode number.
  Ino BeginEdit(NodeId id);
  void EndEdit(NodeId id);
  // For an edit that the kernel applies to its own pages and size as well.
  struct DataEdit {
    uint64_t version_before = 0;
    uint64_t version_after = 0;
    uint64_t size = 0;
    bool truncates = false;  // Otherwise the size only grows.
  };
  void NoteDataEdit(NodeId id, const DataEdit& edit);
  void NoteTruncated(NodeId id, uint64_t size);
  void NoteShortRead(NodeId id, uint64_t end);
  // Around Kernel::Lengthen, to attributes that were read when the node had had so many
  // `truncations`. The first returns false, and needs no second, if there has been another since.
  [[nodiscard]] bool BeginLengthening(NodeId id, uint32_t truncations,
                                      const client::Attributes& actual);
  // Returns how many there have been by now.
  uint32_t EndLengthening(NodeId id, bool sent);

  // Handles. The kernel lets a node have passthrough handles or plain ones, never both.

  // Returns the node's backing, which becomes `offered` if it had none; or 0, counting no handle.
  [[nodiscard]] BackingId OpenPassthrough(NodeId id, BackingId offered, uint64_t data_version);
  // Returns false, counting no handle, if the node is current and has a backing, or if it has
  // passthrough handles. `drops_pages` says that the kernel will empty its cache for this open.
  [[nodiscard]] bool OpenPlain(NodeId id, bool drops_pages);
  // For one that an earlier daemon opened.
  void CountHandle(NodeId id, bool passthrough);
  // Returns whether the node now has no handle, and is best forgotten: it holds a cache file, or
  // the kernel may take it to be longer than it is.
  bool Close(NodeId id, bool passthrough);

  // Memory.

  // Whether it is time to make the kernel forget some.
  [[nodiscard]] bool crowded() const;
  // Whether to stop offering nodes that the kernel has not asked for.
  [[nodiscard]] bool full() const;
  // Nodes that are not open, hold no known names and have not been used lately.
  [[nodiscard]] std::vector<NodeId> PickIdle(size_t count, bool directories);

 private:
  // All of these need mutex_.
  void Inherit();
  void Keep(NodeId id, const KnownNode& node);
  KnownNode* NodeOrNull(NodeId id);
  bool HasChildren(NodeId directory) const;
  void AttachEntry(const Entry& entry, NodeId id);
  void DetachEntry(const Entry& entry);
  void RetireNode(NodeId id, KnownNode& node);
  void NameRef(KnownNode& node);
  uint64_t bytes() const;

  const uint64_t capacity_bytes_;
  Estate* const estate_;

  mutable std::mutex mutex_;  // Guards everything below.
  std::unordered_map<NodeId, KnownNode> nodes_;
  std::unordered_map<Ino, NodeId> current_;  // Without the retired ones.
  std::map<Entry, NodeId> entries_;
  std::unordered_map<NodeId, Estate::Note> notes_;
  pb::NodeNote draft_;  // Kept for its memory.
  NodeId next_id_;
  uint64_t name_bytes_ = 0;
  size_t idle_hand_ = 0;  // A bucket of nodes_.
};

}  // namespace pcache::fuse
