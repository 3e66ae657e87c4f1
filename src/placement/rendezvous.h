#pragma once

#include <span>
#include <string_view>
#include <vector>

#include "base/ids.h"

// Which workers a stripe belongs to. Everyone who knows the workers gets the same answer, and a
// worker that comes or goes moves only its own share. The hash is part of the format.
namespace pcache::placement {

struct Candidate {
  WorkerId id = 0;
  uint64_t weight = 0;
  std::string_view rack;  // Empty if unknown, which is taken for a rack of its own.
};

// The first `count` candidates for a stripe, best first. The first of all is its owner.
[[nodiscard]] std::vector<Candidate> Rank(std::span<const Candidate> candidates, BlobId blob,
                                          uint32_t stripe, size_t count);

// Up to `count` of `ranked` to join `holders`: those in racks without a copy first.
[[nodiscard]] std::vector<Candidate> ChooseHolders(std::span<const Candidate> ranked,
                                                   std::span<const Candidate> holders,
                                                   size_t count);

}  // namespace pcache::placement
