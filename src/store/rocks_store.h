#pragma once

#include <memory>
#include <string>

#include "store/store.h"

namespace pcache::store {

// Opens or creates the embedded store in `directory`, with caches and buffers within
// `memory_bytes`.
[[nodiscard]] Result<std::unique_ptr<Store>> OpenRocksStore(const std::string& directory,
                                                            uint64_t memory_bytes);

}  // namespace pcache::store
