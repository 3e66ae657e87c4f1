#pragma once

#include "store/store.h"

namespace pcache::store {

// What every engine checks first. Fails with kTooLarge past the limits in store.h, and with
// kInvalid if a mutation's key is empty or repeated.
[[nodiscard]] Status CheckLimits(const Commit& commit);

}  // namespace pcache::store
