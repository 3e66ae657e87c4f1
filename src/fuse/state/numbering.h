#pragma once

#include <cstdint>

#include "base/estate.h"

namespace pcache::fuse {

// The kernel may remember the numbers of nodes and handles that a daemon did not live to note, so
// each daemon counts from a place of its own.
[[nodiscard]] inline uint64_t FirstNumberIn(const Estate* estate) {
  constexpr int kBitsPerGeneration = 44;
  return (estate != nullptr ? uint64_t{estate->generation()} << kBitsPerGeneration : 0) + 1;
}

}  // namespace pcache::fuse
