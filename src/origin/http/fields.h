#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

// The numbers and dates in headers and documents. Each parser gives nothing for malformed text.
namespace pcache::origin::http {

[[nodiscard]] std::optional<uint64_t> ParseCount(std::string_view text);

// "Fri, 24 May 2013 00:00:00 GMT", as nanoseconds since 1970.
[[nodiscard]] std::optional<int64_t> ParseHttpDate(std::string_view text);

// "2013-05-24T00:00:00.123Z" or with an offset. Drops the fraction, which HTTP dates lack, so that
// a listing and a HEAD agree.
[[nodiscard]] std::optional<int64_t> ParseIsoDate(std::string_view text);

}  // namespace pcache::origin::http
