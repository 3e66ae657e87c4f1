#pragma once

#include <cstdint>
#include <random>
#include <string>
#include <string_view>
#include <vector>

namespace pcache::fuzz {

// Makes one small change. Bytes that are a protobuf message usually stay one, so that the change
// gets past the parser to the code that trusts its result.
[[nodiscard]] std::string Mutate(std::string bytes, std::mt19937_64& random);

// A list of strings as one message, in which Mutate drops, repeats, swaps and changes them.
[[nodiscard]] std::string JoinParts(const std::vector<std::string>& parts);
[[nodiscard]] std::vector<std::string> SplitParts(std::string_view bytes);

}  // namespace pcache::fuzz
