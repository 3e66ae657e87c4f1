#pragma once

#include <string>
#include <string_view>

#include "master/tree.h"

namespace pcache::master {

// The queue holds origin keys that may differ from the namespace, never operations: the persister
// looks at what the path means when its turn comes. So a name that lived a moment costs nothing.
// Besides files' keys it holds "a/" for a directory's marker, and "a/\0" for its sidecar.
inline bool IsMarkerKey(std::string_view key) { return key.ends_with('/'); }
inline bool IsSidecarKey(std::string_view key) { return key.ends_with('\0'); }
inline std::string SidecarKey(std::string prefix) { return std::move(prefix.append(1, '\0')); }

inline std::string_view ParentOfKey(std::string_view key) {
  return key.substr(0, key.rfind('/') + 1);
}

// Where a version that is still needed is kept after its own key is reused.
inline constexpr std::string_view kPreservedPrefix = ".pcache/held/";
// Where this store's copies are, since another PCache may keep some in the same origin.
[[nodiscard]] Result<std::string> PreservedPrefix(Tree& tree);
[[nodiscard]] Result<std::string> PreservedKey(Tree& tree, const pb::Blob& object, Revision since);
[[nodiscard]] bool IsPreservedKey(std::string_view key);

// No object has this version, so work that expects it ends as a conflict.
inline constexpr std::string_view kNoSuchVersion = "replaced-outside";

enum class Timing : uint8_t {
  kOpen,    // Its writer is still at work.
  kClosed,  // After the upload delay.
  kUrgent,
};

// Queues keys in the transaction that changes what they mean. Write the rows first.
class Queue {
 public:
  // `since` dates the changes, if they were really made earlier.
  explicit Queue(Tree& tree, Revision since = 0);

  // The file has new bytes, or a new path: queues its key, and its old one. Writes the row.
  [[nodiscard]] Status Upload(const pb::Name& name, pb::Entry entry, const pb::Inode& file,
                              Timing timing);
  // Moves a queued upload forward, as when its writer closes it without writing more.
  [[nodiscard]] Status Hasten(const pb::Name& name, Timing timing);

  // The node no longer stands for what the origin has at its entry's key.
  [[nodiscard]] Status Vacate(const pb::Entry& entry, const pb::Inode& node);
  [[nodiscard]] Status Remove(const std::string& key, const std::string& version = {});

  // The directory may be empty, and then only a marker keeps it in the origin.
  [[nodiscard]] Status Marker(const pb::Inode& directory);
  [[nodiscard]] Status Sidecar(const pb::Inode& directory);
  // Queues the sidecar of each directory that has a name for the node.
  [[nodiscard]] Status SidecarsOf(const pb::Inode& node);

 private:
  Result<pb::Pending> Reopen(const std::string& key, Revision since);
  Status Schedule(const std::string& key, pb::Pending& pending, Timing timing);

  Tree& tree_;
  const Revision since_;
};

[[nodiscard]] Result<std::optional<pb::Pending>> GetPending(
    Tree& tree, std::string_view key, Transaction::Depend depend = Transaction::Depend::kYes);

// Visits the queued keys that start with `prefix`, in order, while `visit` returns true.
using PendingVisitor = std::function<Result<bool>(std::string_view key, const pb::Pending&)>;
[[nodiscard]] Status ForEachPending(Tree& tree, std::string_view prefix,
                                    const PendingVisitor& visit, std::string_view from = {});
[[nodiscard]] Result<bool> AnyPending(
    Tree& tree, std::string_view prefix,
    const std::function<bool(std::string_view key, const pb::Pending&)>& matches);

// Records in the file's row that the origin has it at `key`, which has just left the queue.
[[nodiscard]] Status NoteStored(Tree& tree, const std::string& key, const Child& file,
                                const std::string& version, Revision since);

// While a renamed directory's entries are being queued, the queue does not yet tell the whole
// truth.
[[nodiscard]] Result<bool> HasMoves(Tree& tree);

// Whether the origin has all that the namespace says about this key and everything under it.
[[nodiscard]] Result<bool> IsSettled(Tree& tree, const std::string& key);

}  // namespace pcache::master
