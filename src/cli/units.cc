#include "cli/units.h"

#include <algorithm>
#include <array>
#include <cctype>
#include <charconv>
#include <cmath>
#include <optional>
#include <span>

#include "base/bytes.h"
#include "base/text.h"

namespace pcache::cli {
namespace {

struct Unit {
  std::string_view spellings;
  uint64_t factor;
};

constexpr auto kSizeUnits = std::to_array<Unit>({
    {"b byte bytes", 1},
    {"k kb ki kib", kKiB},
    {"m mb mi mib", kMiB},
    {"g gb gi gib", kGiB},
    {"t tb ti tib", kTiB},
    {"p pb pi pib", 1024 * kTiB},
});

constexpr uint64_t kSecondNs = 1'000'000'000;
constexpr auto kTimeUnits = std::to_array<Unit>({
    {"ms msec millisecond milliseconds", kSecondNs / 1000},
    {"s sec secs second seconds", kSecondNs},
    {"m min mins minute minutes", 60 * kSecondNs},
    {"h hr hrs hour hours", 3600 * kSecondNs},
    {"d day days", 86'400 * kSecondNs},
    {"w week weeks", 604'800 * kSecondNs},
});

// Leaves room to add a duration to the time of day without overflow.
constexpr double kLargestQuantity = 4e18;

std::string Lowercase(std::string_view text) {
  std::string lower(text);
  for (char& c : lower) c = static_cast<char>(std::tolower(static_cast<unsigned char>(c)));
  return lower;
}

std::string_view TakeRun(std::string_view& text, std::string_view characters) {
  const std::string_view run = text.substr(0, text.find_first_not_of(characters));
  text = Trim(text.substr(run.size()));
  return run;
}

// Removes one number and its unit from the front of `text`.
std::optional<double> TakeQuantity(std::string_view& text, std::span<const Unit> units,
                                   std::string_view implied_unit) {
  const std::string_view digits = TakeRun(text, "0123456789.");
  double number = 0;
  const auto parsed = std::from_chars(digits.begin(), digits.end(), number);
  if (parsed.ec != std::errc() || parsed.ptr != digits.end()) return std::nullopt;

  std::string_view spelling = TakeRun(text, "abcdefghijklmnopqrstuvwxyz");
  if (spelling.empty() && text.empty()) spelling = implied_unit;
  for (const Unit& unit : units) {
    const auto spellings = Split(unit.spellings, ' ');
    if (std::ranges::count(spellings, spelling) > 0) {
      return number * static_cast<double>(unit.factor);
    }
  }
  return std::nullopt;
}

}  // namespace

Result<uint64_t> ParseSize(std::string_view text) {
  const std::string lower = Lowercase(Trim(text));
  std::string_view rest = lower;
  const auto bytes = TakeQuantity(rest, kSizeUnits, "b");
  if (!bytes || !rest.empty()) {
    return Fail(Code::kInvalid, "expected a size such as 512M, 10G or 1.5T");
  }
  if (*bytes > kLargestQuantity) return Fail(Code::kInvalid, "that size is too large");
  return static_cast<uint64_t>(std::llround(*bytes));
}

Result<Duration> ParseDuration(std::string_view text) {
  const std::string lower = Lowercase(Trim(text));
  std::string_view rest = lower;
  double total_ns = 0;
  // "1h30" could mean minutes or seconds, so only a lone number goes without a unit.
  for (bool first = true; first || !rest.empty(); first = false) {
    const auto part_ns = TakeQuantity(rest, kTimeUnits, first ? "s" : "");
    if (!part_ns) return Fail(Code::kInvalid, "expected a duration such as 500ms, 90s, 5m or 7d");
    total_ns += *part_ns;
  }
  if (total_ns > kLargestQuantity) return Fail(Code::kInvalid, "that duration is too long");
  return Duration(std::llround(total_ns));
}

std::string FormatDuration(Duration duration) {
  if (duration < 1s) return fmt::format("{}ms", duration / 1ms);
  if (duration < 1min) return fmt::format("{}s", duration / 1s);
  if (duration < 1h) return fmt::format("{}m{:02}s", duration / 1min, duration % 1min / 1s);
  if (duration % 24h == 0s) return fmt::format("{}d", duration / 24h);
  return fmt::format("{}h{:02}m", duration / 1h, duration % 1h / 1min);
}

std::string FormatLatency(Duration duration) {
  const double ms = std::chrono::duration<double, std::milli>(duration).count();
  if (duration < 1ms) return fmt::format("{}us", duration / 1us);
  return duration < 1s ? fmt::format("{:.1f}ms", ms) : fmt::format("{:.2f}s", ms / 1000);
}

std::string FormatTime(time_t seconds) {
  tm local{};
  std::array<char, 64> text{};
  if (localtime_r(&seconds, &local) == nullptr) return std::to_string(seconds);
  return {text.data(), std::strftime(text.data(), text.size(), "%Y-%m-%d %H:%M:%S", &local)};
}

std::string Count(uint64_t count, std::string_view noun) {
  if (count == 1) return fmt::format("1 {}", noun);
  if (noun.ends_with("ry") || noun.ends_with("py"))
    return fmt::format("{} {}ies", count, noun.substr(0, noun.size() - 1));
  return fmt::format("{} {}s", count, noun);
}

unsigned Percent(uint64_t part, uint64_t whole) {
  if (part >= whole) return 100;
  const double share = 100 * static_cast<double>(part) / static_cast<double>(whole);
  return std::min(99U, static_cast<unsigned>(share));
}

}  // namespace pcache::cli
