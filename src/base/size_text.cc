#include "base/size_text.h"

#include <fmt/core.h>

#include "base/bytes.h"

namespace pcache {

std::string FormatSize(uint64_t bytes) {
  if (bytes < kKiB) return fmt::format("{} B", bytes);
  static constexpr std::string_view kPrefixes = "KMGTPE";
  double value = static_cast<double>(bytes) / 1024;
  size_t prefix = 0;
  for (; value >= 1023.95; ++prefix) value /= 1024;
  return fmt::format("{:.1f} {}iB", value, kPrefixes[prefix]);
}

}  // namespace pcache
