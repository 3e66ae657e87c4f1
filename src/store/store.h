#pragma once

#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/bytes.h"
#include "base/clock.h"
#include "base/ids.h"
#include "base/result.h"

namespace pcache::store {

// etcd's limits, less what its engine adds to a commit. Every engine enforces them, so that nothing
// works on one alone.
inline constexpr size_t kMaxCommitOperations = 126;     // Conditions and mutations each.
inline constexpr size_t kMaxCommitBytes = 1400 * kKiB;  // A deleted key counts twice.
inline constexpr size_t kMaxViewPrefixBytes = 64;

struct Record {
  std::string key;
  std::string value;
  Revision revision = 0;  // Of the commit that last wrote it.
};

// The whole store at one revision. For one thread at a time; must not outlive its store.
class Snapshot {
 public:
  virtual ~Snapshot() = default;

  [[nodiscard]] virtual Revision revision() const = 0;
  [[nodiscard]] virtual Result<std::optional<Record>> Get(std::string_view key) = 0;
  // The first `limit` records with begin <= key < end, in byte order.
  [[nodiscard]] virtual Result<std::vector<Record>> Scan(std::string_view begin,
                                                         std::string_view end, size_t limit) = 0;
};

struct Commit {
  // The key was last written at exactly `revision`; 0 means that it does not exist.
  struct KeyCondition {
    std::string key;
    Revision revision = 0;
  };
  // No key that exists in [begin, end) was written after `revision`. Deletions go unnoticed.
  struct RangeCondition {
    std::string begin;
    std::string end;
    Revision revision = 0;
  };
  // No value means delete. A key appears once in a commit.
  struct Mutation {
    std::string key;
    std::optional<std::string> value;
  };

  std::vector<KeyCondition> keys;
  std::vector<RangeCondition> ranges;
  std::vector<Mutation> mutations;
  // What prefixed views have put in front of each key. It does not count against the limits.
  size_t view_prefix_bytes = 0;
  // The revision of the snapshot that it was made from, if that came from Store::Guess.
  Revision guessed_at = 0;
};

struct Changes {
  struct Key {
    std::string key;
    Revision revision = 0;
  };

  std::vector<Key> keys;  // Written or deleted, oldest first, in whole commits.
  Revision through = 0;   // Every change up to here is included.
  bool more = false;      // The store is already past `through`.
};

struct Usage {
  uint64_t used_bytes = 0;
  uint64_t quota_bytes = 0;  // Past which commits fail with kNoSpace; 0 if there is none.
};

// An ordered, versioned map: all the state that masters have. Thread-safe.
class Store {
 public:
  virtual ~Store() = default;

  // Sees every commit that has returned.
  [[nodiscard]] virtual Result<std::unique_ptr<Snapshot>> Read() = 0;

  // Spares a caller who means to write the round trip that Read may need; null if it would spare
  // none. The snapshot may lack other processes' commits, so nothing that it shows may be told
  // until a commit with mutations and `guessed_at` has been applied. A wrong guess is a kConflict.
  [[nodiscard]] virtual std::unique_ptr<Snapshot> Guess() { return nullptr; }

  // Applies all of the commit at one new revision, or fails with kConflict and applies none.
  // Concurrent commits may share a revision, if none writes what another's conditions name.
  // Fails with kTooLarge past the limits above. It survives the death of the process at once, and a
  // power failure after Sync(). A power failure loses only the newest commits, never one in
  // between.
  [[nodiscard]] virtual Result<Revision> Apply(const Commit& commit) = 0;

  // Makes every commit so far survive a power failure. Cheap when there is nothing new.
  [[nodiscard]] virtual Status Sync() = 0;

  // About `limit` changes after revision `after`, waiting up to `wait` if there are none.
  // Without a wait, it sees every commit that had returned before the call; with one, it may be a
  // tenth of a second behind. Fails with kStale if history no longer reaches back that far, or
  // `after` is in the future.
  [[nodiscard]] Result<Changes> Watch(Revision after, size_t limit, Duration wait) {
    return WatchPrefix({}, after, limit, wait);
  }
  // The same for the keys that start with `prefix`. Changes to others only advance `through`.
  [[nodiscard]] virtual Result<Changes> WatchPrefix(std::string_view prefix, Revision after,
                                                    size_t limit, Duration wait) = 0;

  [[nodiscard]] virtual Result<Usage> Measure() { return Usage(); }

  // Frees the room that history takes, if the engine does not by itself. One process should call it
  // every few seconds.
  [[nodiscard]] virtual Status Maintain() { return {}; }
};

// The first key after all those that start with `prefix`, which must have a byte below 0xff.
[[nodiscard]] inline std::string PrefixEnd(std::string prefix) {
  while (prefix.back() == '\xff') prefix.pop_back();
  prefix.back() = static_cast<char>(static_cast<unsigned char>(prefix.back()) + 1);
  return prefix;
}

}  // namespace pcache::store
