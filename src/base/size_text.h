#pragma once

#include <cstdint>
#include <string>

namespace pcache {

// "512 B", "1.5 GiB".
[[nodiscard]] std::string FormatSize(uint64_t bytes);

}  // namespace pcache
