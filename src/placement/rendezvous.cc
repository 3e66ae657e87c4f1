#include "placement/rendezvous.h"

#include <algorithm>
#include <cmath>

#include "base/hash.h"

namespace pcache::placement {
namespace {

// Exponentially distributed at the rate of the weight, so each candidate has the lowest in
// proportion to its weight.
double Cost(const Candidate& candidate, std::string_view stripe_name) {
  const uint64_t hash = Hash64(stripe_name, candidate.id);
  const double uniform = std::ldexp(static_cast<double>((hash >> 11) + 1), -53);
  return -std::log(uniform) / static_cast<double>(std::max<uint64_t>(candidate.weight, 1));
}

}  // namespace

std::vector<Candidate> Rank(std::span<const Candidate> candidates, BlobId blob, uint32_t stripe,
                            size_t count) {
  const std::string name = blob.bytes() + BigEndian(stripe);
  std::vector<std::pair<double, const Candidate*>> costs;
  costs.reserve(candidates.size());
  for (const Candidate& candidate : candidates)
    costs.emplace_back(Cost(candidate, name), &candidate);
  const auto best = std::span(costs).first(std::min(count, costs.size()));
  std::ranges::partial_sort(costs, costs.begin() + std::ssize(best));

  std::vector<Candidate> ranked;
  ranked.reserve(best.size());
  for (const auto& [cost, candidate] : best) ranked.push_back(*candidate);
  return ranked;
}

std::vector<Candidate> ChooseHolders(std::span<const Candidate> ranked,
                                     std::span<const Candidate> holders, size_t count) {
  std::vector<Candidate> all(holders.begin(), holders.end());
  for (const bool needs_new_rack : {true, false}) {
    for (const Candidate& candidate : ranked) {
      if (all.size() == holders.size() + count) break;
      const auto clashes = [&](const Candidate& holder) {
        return holder.id == candidate.id ||
               (needs_new_rack && !holder.rack.empty() && holder.rack == candidate.rack);
      };
      if (std::ranges::none_of(all, clashes)) all.push_back(candidate);
    }
  }
  all.erase(all.begin(), all.begin() + std::ssize(holders));
  return all;
}

}  // namespace pcache::placement
