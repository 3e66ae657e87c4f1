#include "origin/s3/key_codec.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cstdint>

namespace pcache::origin::s3 {
namespace {

// U+EF00 to U+EFFF are EE BC 80 to EE BF BF in UTF-8.
constexpr size_t kEscapeBytes = 3;

uint8_t ByteAt(std::string_view text, size_t index) { return static_cast<uint8_t>(text[index]); }

size_t Utf8Length(std::string_view text) {
  const uint8_t lead = ByteAt(text, 0);
  if (lead < 0x80) return 1;
  const auto length = static_cast<size_t>(std::countl_one(lead));
  if (length < 2 || length > 4 || length > text.size()) return 0;
  uint32_t code = lead & (0x7fU >> length);
  for (size_t i = 1; i < length; ++i) {
    if ((ByteAt(text, i) & 0xc0U) != 0x80) return 0;
    code = (code << 6U) | (ByteAt(text, i) & 0x3fU);
  }
  constexpr std::array<uint32_t, 5> kSmallest{0, 0, 0x80, 0x800, 0x10000};
  const bool surrogate = code >= 0xd800 && code <= 0xdfff;
  return code < kSmallest[length] || code > 0x10ffff || surrogate ? 0 : length;
}

bool StartsWithEscape(std::string_view text) {
  return text.starts_with('\xee') && Utf8Length(text) == kEscapeBytes && ByteAt(text, 1) >= 0xbc;
}

std::string UnescapeName(std::string_view name) {
  std::string out;
  while (!name.empty()) {
    const bool escape = StartsWithEscape(name);
    out +=
        escape ? static_cast<char>((ByteAt(name, 1) << 6U) | (ByteAt(name, 2) & 0x3fU)) : name[0];
    name.remove_prefix(escape ? kEscapeBytes : 1);
  }
  return out;
}

// Name by name, so that a directory is spelt the same whatever lies below it.
template <typename Convert>
std::string ConvertEachName(std::string_view path, Convert convert) {
  std::string out;
  while (true) {
    const size_t slash = path.find('/');
    out += convert(path.substr(0, slash));
    if (slash == std::string_view::npos) return out;
    out += '/';
    path.remove_prefix(slash + 1);
  }
}

}  // namespace

std::string KeyCodec::ToKey(std::string_view path) const {
  return ConvertEachName(path, [this](std::string_view name) {
    return !IsLegal(name) || IsEscaped(name) ? EscapeName(name) : std::string(name);
  });
}

std::string KeyCodec::ToPath(std::string_view key) const {
  return ConvertEachName(key, [this](std::string_view name) {
    return IsEscaped(name) ? UnescapeName(name) : std::string(name);
  });
}

size_t KeyCodec::LegalLength(std::string_view text) const {
  return !allow_control_ && ByteAt(text, 0) < ' ' ? 0 : Utf8Length(text);
}

bool KeyCodec::IsLegal(std::string_view text) const {
  while (!text.empty()) {
    const size_t length = LegalLength(text);
    if (length == 0) return false;
    text.remove_prefix(length);
  }
  return true;
}

std::string KeyCodec::EscapeName(std::string_view name) const {
  std::string out;
  while (!name.empty()) {
    const size_t length = StartsWithEscape(name) ? 0 : LegalLength(name);
    if (length > 0) {
      out += name.substr(0, length);
    } else {
      out += '\xee';
      out += static_cast<char>(0xbcU | (ByteAt(name, 0) >> 6U));
      out += static_cast<char>(0x80U | (ByteAt(name, 0) & 0x3fU));
    }
    name.remove_prefix(std::max<size_t>(length, 1));
  }
  return out;
}

bool KeyCodec::IsEscaped(std::string_view name) const {
  if (!name.contains('\xee')) return false;
  std::string outer(name);
  while (true) {
    std::string inner = UnescapeName(outer);
    if (inner == outer || EscapeName(inner) != outer) return false;
    if (!IsLegal(inner)) return true;
    outer = std::move(inner);
  }
}

}  // namespace pcache::origin::s3
