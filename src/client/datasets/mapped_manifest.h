#pragma once

#include <memory>

#include "client/datasets/supply.h"

namespace pcache::client {

// A version's manifest: mapped from this node's cache if `may_map` and that can hold it, and
// otherwise copied. Where it meets damage, it fetches itself again before it says kCorrupt.
// `supply` must outlive the result.
[[nodiscard]] Result<std::unique_ptr<dataset::Manifest>> LoadManifest(Supply& supply, uint64_t size,
                                                                      bool may_map);

}  // namespace pcache::client
