#pragma once

#include <functional>
#include <map>
#include <memory>
#include <mutex>

#include "master/transaction.h"
#include "proto/cluster.pb.h"

namespace pcache::master {

// Where a cluster's own records live; docs/formats/metadata.md describes them.
namespace registry_keys {

inline constexpr char kSettings[] = "C";
inline constexpr char kRepair[] = "D";
inline constexpr char kLeader[] = "E";
inline constexpr char kKeys[] = "K";
inline constexpr char kLinks[] = "L";
inline constexpr char kMasters[] = "M";
inline constexpr char kRevokedKeys[] = "R";
inline constexpr char kVersion[] = "V";
inline constexpr char kWorkers[] = "W";
inline constexpr char kRemovedLinks[] = "X";

}  // namespace registry_keys

// The cluster's records at one version. Immutable.
struct Roll {
  pb::ClusterSettings settings;
  pb::ClusterMap map;                                // As an administrator is told it.
  std::map<std::string, pb::Key, std::less<>> keys;  // By access key.

  // Null if there is none.
  [[nodiscard]] const pb::Link* FindLink(LinkId id) const;
  [[nodiscard]] const pb::Link* LinkHolding(std::string_view path) const;
};
using RollPtr = std::shared_ptr<const Roll>;

// Who is in the cluster, its links and its keys: the store's records, and a copy that follows them.
// Thread-safe.
class Registry {
 public:
  explicit Registry(store::Store& store) : store_(store) {}

  [[nodiscard]] store::Store& store() const { return store_; }

  // As of the latest Read or Follow, of which there must have been one.
  [[nodiscard]] RollPtr cached() const;
  // Sees every change that has returned.
  [[nodiscard]] Result<RollPtr> Read();
  // Read, after waiting a little for something to change. For one thread.
  [[nodiscard]] Status Follow();

  // Runs `change` until it commits or fails. Changes take effect one at a time, so it may rely on
  // all of the roll that it is given.
  using Change = std::function<Status(const Roll&, Transaction&)>;
  [[nodiscard]] Status Update(const Change& change);

  // Fails with kDenied if it has been removed.
  [[nodiscard]] Result<pb::Key> FindKey(std::string_view access_key);

 private:
  Result<RollPtr> RollOf(Transaction& txn);

  store::Store& store_;
  Revision followed_ = 0;
  mutable std::mutex mutex_;
  RollPtr cached_;  // Guarded by mutex_.
};

// Whether anything at or under a link is within a key's reach.
[[nodiscard]] bool Reaches(const pb::Key& key, const pb::Link& link);

// A link as the key may know it: how it behaves, but not where its origin is.
[[nodiscard]] pb::Link LinkAsSeenBy(const pb::Key& key, const pb::Link& link);

}  // namespace pcache::master
