#pragma once

#include <sys/stat.h>

#include <algorithm>
#include <cstdint>
#include <ctime>
#include <limits>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "base/clock.h"
#include "base/ids.h"

namespace pcache::pb {
class Inode;
}

namespace pcache::client {

// Names a node. A folded node has no record of its own, so the parent and name it was last seen
// under come along; keep them current across renames. Calls fail with kStale if it cannot be found.
struct NodeRef {
  Ino ino = 0;
  Ino parent = 0;  // 0 for the root.
  std::string name;
  LinkId link = 0;  // 0 for a directory above the links. A client of one link ignores it.
};

struct Attributes {
  uint32_t mode = 0;
  uint32_t uid = 0;
  uint32_t gid = 0;
  uint32_t nlink = 0;
  uint32_t rdev = 0;
  uint64_t size = 0;        // Includes this client's uncommitted writes.
  uint64_t data_bytes = 0;  // The size without the holes.
  timespec atime{};
  timespec mtime{};
  timespec ctime{};
  // Differs whenever the bytes do, by anyone's doing; on rare occasions also when they do not.
  uint64_t data_version = 0;
  // Non-zero for an object just as it was found in the origin, and different for each version. When
  // it takes a new non-zero value the object was replaced outside: open Files keep the old version.
  uint64_t outside_version = 0;
};

// Clamped to the times from 1970 that it can hold.
[[nodiscard]] inline int64_t SinceEpochNs(timespec time) {
  constexpr int64_t kLatestSecond = (Duration::max() / 1s) - 1;
  return (std::clamp<int64_t>(time.tv_sec, 0, kLatestSecond) * Duration(1s).count()) + time.tv_nsec;
}

struct Node {
  NodeRef ref;
  Attributes attributes;
  // How long this may be cached, provided that a Change which names it ends that early.
  Duration valid_for{};
  bool persisted = false;  // Only from the calls that say so.
  // The master's record, if it has one that agrees with `attributes`.
  std::shared_ptr<const pb::Inode> record;

  [[nodiscard]] bool is_directory() const { return S_ISDIR(attributes.mode); }
  [[nodiscard]] bool is_file() const { return S_ISREG(attributes.mode); }
};

struct DirectoryPage {
  std::vector<Node> nodes;  // In byte order, without "." and "..".
  bool more = false;
};

// A set-group-ID parent overrides `gid`.
struct NewNode {
  uint32_t mode = 0;  // With the type bits, after the umask.
  uint32_t uid = 0;
  uint32_t gid = 0;
  uint32_t rdev = 0;
  std::string link_target;
};

struct AttributeChanges {
  std::optional<uint32_t> mode;
  std::optional<uint32_t> uid;
  std::optional<uint32_t> gid;
  std::optional<uint64_t> size;
  // tv_nsec may be UTIME_NOW.
  std::optional<timespec> atime;
  std::optional<timespec> mtime;
};

enum class XattrMode : uint8_t { kSet, kCreate, kReplace };

struct FileLock {
  enum class Type : uint8_t { kUnlock, kShared, kExclusive };

  Type type = Type::kUnlock;
  bool flock = false;  // flock and fcntl locks do not see each other.
  uint64_t first = 0;
  uint64_t last = std::numeric_limits<int64_t>::max();
  uint64_t owner = 0;
  uint32_t pid = 0;
};

// Something that may now differ. This client's own changes, and housekeeping that changes nothing
// visible, are reported too: compare before acting.
struct Change {
  enum class Kind : uint8_t {
    kNode,       // Attributes or bytes of `ino`.
    kEntry,      // What `name` means in the directory `ino`.
    kDirectory,  // Any entry of the directory `ino`, and the nodes they name.
    kEverything,
    kQueued,  // There is new work for the persister.
  };

  Kind kind = Kind::kEverything;
  Ino ino = 0;
  std::string name;
};

// How much of a file's data this node has.
struct Residency {
  uint64_t data_bytes = 0;
  uint64_t cached_bytes = 0;
  uint64_t dirty_bytes = 0;
  bool pinned = false;
  uint32_t used_at = 0;  // When any of it was last fetched, written or read, in seconds since 1970.
};

struct Space {
  uint64_t capacity_bytes = 0;
  uint64_t writable_bytes = 0;
};

}  // namespace pcache::client
