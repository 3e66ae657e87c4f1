#pragma once

#include <algorithm>
#include <span>
#include <string>
#include <vector>

#include "base/written_blob.h"
#include "cluster/fan_out.h"
#include "cluster/view.h"

// Giving dirty stripes their copies: the same for a flush, a repair and a drain.
namespace pcache::cluster {

// The first `length` bytes of one stripe of a written blob.
struct DirtyStripe {
  enum class Fate : uint8_t {
    kUnseen,   // No worker that answered has it.
    kNowhere,  // Nor has any other.
    kHeld,     // By `holders`, or else only by a worker that is draining.
  };

  BlobId blob;
  uint32_t index = 0;
  uint32_t length = 0;
  uint32_t copies = 0;           // How many it should have.
  std::vector<WorkerId> likely;  // Workers that may have it already.
  std::string grant;

  // What BringToCopies found.
  Fate fate = Fate::kUnseen;
  std::vector<WorkerId> holders;  // Those that confirmed it, and count.
  std::string trouble;            // The latest refusal.

  [[nodiscard]] bool short_of_copies() const { return holders.size() < copies; }
};

// Asks workers to hold each stripe, until it has its copies or nobody is left to ask. It does not
// wait for workers to return. Fails only if it is cancelled or denied.
[[nodiscard]] Status BringToCopies(View& view, FanOut& fan_out, std::span<DirtyStripe> stripes,
                                   bool durable);

// Whether a copy on this worker counts, as far as we can tell.
[[nodiscard]] bool CanHold(const View& view, const Map& map, WorkerId worker);

// As Map::ChooseHolders, passing over the workers that have stopped answering us.
[[nodiscard]] std::vector<WorkerId> ChooseAnswering(const View& view, const Map& map, BlobId blob,
                                                    uint32_t stripe,
                                                    std::span<const WorkerId> holders,
                                                    std::vector<WorkerId> excluded, size_t count);

// Calls `visit` with each stripe that `range` of a blob touches, and how far into it that reaches.
template <typename Visit>
void ForEachStripeIn(ByteRange range, Visit visit) {
  if (range.length == 0) return;
  for (uint32_t index = StripeOf(range.offset); index <= StripeOf(range.end() - 1); ++index) {
    const uint64_t reach = std::min(kStripeBytes, range.end() - (index * kStripeBytes));
    visit(index, static_cast<uint32_t>(reach));
  }
}

}  // namespace pcache::cluster
