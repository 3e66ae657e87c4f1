#pragma once

#include <cstdint>
#include <ctime>
#include <string>
#include <string_view>

#include "base/clock.h"
#include "base/result.h"
#include "base/size_text.h"

// Quantities as people type and read them. Parsing fails with kInvalid, showing what would work.
namespace pcache::cli {

// "10G", "10 GiB", "1.5tb". Every unit is a power of 1024, and a bare number is bytes.
[[nodiscard]] Result<uint64_t> ParseSize(std::string_view text);

// "90s", "7d", "1h30m", "2 minutes". A bare number is seconds.
[[nodiscard]] Result<Duration> ParseDuration(std::string_view text);

[[nodiscard]] std::string FormatDuration(Duration duration);
// Finer, for the time of one request.
[[nodiscard]] std::string FormatLatency(Duration duration);
// In the local zone.
[[nodiscard]] std::string FormatTime(time_t seconds);
// "1 file", "2 files".
[[nodiscard]] std::string Count(uint64_t count, std::string_view noun);
// Rounds down, so that 100 means all. All of nothing is 100 too.
[[nodiscard]] unsigned Percent(uint64_t part, uint64_t whole);

}  // namespace pcache::cli
