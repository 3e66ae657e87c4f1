#include "cli/command.h"

#include <algorithm>
#include <charconv>

#include "cli/units.h"

namespace pcache::cli {

bool Arguments::IsTyped(std::string_view flag) const {
  const auto found = settings.find(flag);
  return found != settings.end() && found->second.typed;
}

std::string Arguments::Text(std::string_view flag) const {
  const auto found = settings.find(flag);
  return found == settings.end() ? "" : found->second.values.back();
}

std::vector<std::string> Arguments::Texts(std::string_view flag) const {
  const auto found = settings.find(flag);
  return found == settings.end() ? std::vector<std::string>() : found->second.values;
}

Result<uint64_t> Arguments::Size(std::string_view flag, uint64_t otherwise) const {
  if (!Has(flag)) return otherwise;
  auto size = ParseSize(Text(flag));
  if (!size) return Refuse(flag, size.error().message);
  return size;
}

Result<Duration> Arguments::Time(std::string_view flag, Duration otherwise) const {
  if (!Has(flag)) return otherwise;
  auto duration = ParseDuration(Text(flag));
  if (!duration) return Refuse(flag, duration.error().message);
  return duration;
}

Result<uint32_t> Arguments::Number(std::string_view flag, uint32_t otherwise, int base,
                                   uint32_t maximum) const {
  if (!Has(flag)) return otherwise;
  const std::string text = Text(flag);
  const char* end = text.data() + text.size();
  uint32_t number = 0;
  const auto parsed = std::from_chars(text.data(), end, number, base);
  if (parsed.ec == std::errc() && parsed.ptr == end && number <= maximum) return number;
  return Refuse(flag, base == 8 ? fmt::format("expected an octal number up to {:o}", maximum)
                                : fmt::format("expected a whole number up to {}", maximum));
}

Result<size_t> Arguments::Choice(std::string_view flag, size_t otherwise,
                                 const std::vector<std::string_view>& choices) const {
  if (!Has(flag)) return otherwise;
  const auto found = std::ranges::find(choices, Text(flag));
  if (found != choices.end()) return found - choices.begin();
  std::string expected;
  for (const std::string_view choice : choices) {
    expected += fmt::format("{}{}", expected.empty() ? "" : " or ", choice);
  }
  return Refuse(flag, "expected " + expected);
}

std::unexpected<Error> Arguments::Refuse(std::string_view flag, std::string_view why) const {
  const auto found = settings.find(flag);
  PCACHE_CHECK(found != settings.end());
  return Fail(Code::kInvalid, "{} is '{}': {}", found->second.source, Text(flag), why);
}

}  // namespace pcache::cli
