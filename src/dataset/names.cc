#include "dataset/names.h"

#include <algorithm>
#include <charconv>

namespace pcache::dataset {
namespace {

bool IsLetterOrDigit(char c) {
  return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z') || (c >= '0' && c <= '9');
}

Status CheckWord(std::string_view what, std::string_view word) {
  const auto allowed = [](char c) {
    return IsLetterOrDigit(c) || c == '.' || c == '_' || c == '-';
  };
  if (!word.empty() && word.size() <= kMaxDatasetNameBytes && IsLetterOrDigit(word.front()) &&
      std::ranges::all_of(word, allowed)) {
    return {};
  }
  return Fail(Code::kInvalid,
              "'{}' cannot be {}: use up to {} letters, digits, '.', '_' and '-', starting with a "
              "letter or digit",
              word.substr(0, 2 * kMaxDatasetNameBytes), what, kMaxDatasetNameBytes);
}

}  // namespace

Status CheckName(std::string_view name) { return CheckWord("a dataset's name", name); }

Status CheckTag(std::string_view tag) {
  PCACHE_TRY(CheckWord("a tag", tag));
  const bool numbered = tag.size() > 1 && tag.front() == 'v' &&
                        tag.find_first_not_of("0123456789", 1) == std::string_view::npos;
  if (!numbered && tag != kLatest) return {};
  return Fail(Code::kInvalid, "'{}' cannot be a tag: 'latest' and 'vN' already name versions", tag);
}

std::optional<uint64_t> ParseVersionName(std::string_view text) {
  if (!text.starts_with('v') || text.starts_with("v0")) return std::nullopt;
  uint64_t number = 0;
  const auto [end, error] = std::from_chars(text.begin() + 1, text.end(), number);
  if (error != std::errc() || end != text.end()) return std::nullopt;
  return number;
}

Result<Reference> ParseReference(std::string_view text) {
  const size_t at = text.find('@');
  Reference reference{.name = std::string(text.substr(0, at))};
  PCACHE_TRY(CheckName(reference.name));
  if (at == std::string_view::npos) return reference;
  reference.version = text.substr(at + 1);
  PCACHE_TRY(CheckWord("a version", reference.version));
  return reference;
}

BlobId BlobIdOf(LinkId link, std::string_view key, std::string_view version, uint64_t size) {
  return BlobId::OfObject(link, key, std::string(version).append(1, '\0').append(BigEndian(size)));
}

}  // namespace pcache::dataset
