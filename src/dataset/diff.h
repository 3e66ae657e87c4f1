#pragma once

#include <cstdint>
#include <functional>
#include <string>

#include "base/result.h"
#include "dataset/manifest.h"

namespace pcache::dataset {

struct Difference {
  enum class Kind : uint8_t {
    kAdded,
    kRemoved,
    kChanged,        // In its bytes, its link's target, or from file to link or back.
    kTraitsChanged,  // Only in its mode, owner or time.
  };

  Kind kind = Kind::kAdded;
  std::string path;  // Empty for the top directory.
  bool is_directory = false;
  uint64_t old_size = 0;
  uint64_t new_size = 0;

  bool operator==(const Difference&) const = default;
};

// Visits what differs, in the manifests' order and in constant memory. Everything in an added or
// removed directory is visited too. An error from `visit` ends it and is returned.
[[nodiscard]] Status Diff(const Manifest& before, const Manifest& after,
                          const std::function<Status(const Difference&)>& visit);

}  // namespace pcache::dataset
