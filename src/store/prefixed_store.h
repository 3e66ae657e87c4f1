#pragma once

#include <memory>
#include <string>

#include "store/store.h"

namespace pcache::store {

// The keys of `whole` that start with `prefix`, as a store of their own with the same revisions.
// The prefixes of nested views may add up to kMaxViewPrefixBytes.
[[nodiscard]] std::unique_ptr<Store> NewPrefixedStore(std::shared_ptr<Store> whole,
                                                      std::string prefix);

}  // namespace pcache::store
