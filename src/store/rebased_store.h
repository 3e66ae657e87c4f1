#pragma once

#include <memory>
#include <string_view>

#include "base/result.h"
#include "store/store.h"

namespace pcache::store {

// Records hold revisions, so those restored from a backup need a store whose revisions are later.
// etcd's cannot be set; instead a restored store has a number to add to them all.

// The keys that start with this belong to the store itself, and are not backed up.
inline constexpr std::string_view kOwnKeyPrefix = "!";

// `store` with that number added. Fails with kCorrupt if a restore into it did not finish.
[[nodiscard]] Result<std::shared_ptr<Store>> Rebased(std::shared_ptr<Store> store);

// Fails with kExists unless `store` is empty or was left by a restore that did not finish.
[[nodiscard]] Status BeginRestore(Store& store);
// `revision` is the latest that any of its records holds.
[[nodiscard]] Status FinishRestore(Store& store, Revision revision);

}  // namespace pcache::store
