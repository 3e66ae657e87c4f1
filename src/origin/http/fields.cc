#include "origin/http/fields.h"

#include <curl/curl.h>

#include <algorithm>
#include <charconv>
#include <ctime>
#include <limits>
#include <ratio>
#include <string>

namespace pcache::origin::http {
namespace {

int64_t SecondsToNs(int64_t seconds) {
  constexpr int64_t kLimit = std::numeric_limits<int64_t>::max() / std::nano::den;
  return std::clamp(seconds, -kLimit, kLimit) * std::nano::den;
}

}  // namespace

std::optional<uint64_t> ParseCount(std::string_view text) {
  uint64_t value = 0;
  const auto [end, error] = std::from_chars(text.begin(), text.end(), value);
  if (error != std::errc() || end != text.end()) return std::nullopt;
  return value;
}

std::optional<int64_t> ParseHttpDate(std::string_view text) {
  const time_t seconds = curl_getdate(std::string(text).c_str(), nullptr);
  if (seconds == -1) return std::nullopt;
  return SecondsToNs(seconds);
}

std::optional<int64_t> ParseIsoDate(std::string_view text) {
  const std::string terminated(text);
  std::tm time{};
  const char* rest = strptime(terminated.c_str(), "%Y-%m-%dT%H:%M:%S", &time);
  if (rest == nullptr) return std::nullopt;
  while (*rest == '.' || (*rest >= '0' && *rest <= '9')) ++rest;
  std::tm zone{};
  if ((*rest == '+' || *rest == '-') && strptime(rest, "%z", &zone) == nullptr) return std::nullopt;
  return SecondsToNs(timegm(&time) - zone.tm_gmtoff);
}

}  // namespace pcache::origin::http
