#pragma once

#include <map>
#include <set>
#include <string_view>
#include <vector>

#include "store/store.h"

namespace pcache::store::etcd {

// Commits that can be applied as one, with the same effect as one after the other. They must
// outlive the batch.
class Batch {
 public:
  // The first commit always joins. Another does if the whole still fits in one etcd transaction,
  // and no commit writes what another's conditions name. That goes both ways, since they will share
  // a revision: a commit must be able to trust what it read to be current at its revision.
  [[nodiscard]] bool TryAdd(const Commit& commit);

  // All the conditions, and the last mutation of each key.
  [[nodiscard]] Commit Merged() const;

 private:
  [[nodiscard]] bool Clashes(const Commit& commit) const;

  std::set<std::pair<std::string_view, Revision>> keys_;
  std::vector<const Commit::RangeCondition*> ranges_;
  std::map<std::string_view, const Commit::Mutation*> mutations_;
  size_t bytes_ = 0;
};

}  // namespace pcache::store::etcd
