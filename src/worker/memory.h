#pragma once

#include <cstdint>
#include <string>

namespace pcache::worker {

struct Memory {
  uint64_t total_bytes = 0;
  uint64_t free_bytes = 0;  // Not even the page cache has it.
};

// The machine's, or less if a cgroup of this process or above it has a limit. `root` is for tests.
[[nodiscard]] Memory MeasureMemory(const std::string& root = "");

}  // namespace pcache::worker
