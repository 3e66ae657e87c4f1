#pragma once

#include <string>
#include <string_view>

namespace pcache::origin::s3 {

// Maps names, which are any bytes, one-to-one onto keys, which must be UTF-8. This is a stored
// format; docs/origins.md describes it.
//
// A byte that a key cannot hold becomes the private-use character U+EF00 plus that byte. A name
// that would be mistaken for such a key is escaped in its turn; every other name is its own key.
class KeyCodec {
 public:
  explicit KeyCodec(bool allow_control_characters) : allow_control_(allow_control_characters) {}

  [[nodiscard]] std::string ToKey(std::string_view path) const;
  [[nodiscard]] std::string ToPath(std::string_view key) const;

 private:
  // The length of the character that `text` starts with, or zero if a key cannot hold it.
  [[nodiscard]] size_t LegalLength(std::string_view text) const;
  [[nodiscard]] bool IsLegal(std::string_view text) const;
  [[nodiscard]] std::string EscapeName(std::string_view name) const;
  // Whether `name` is what escaping an illegal name, once or repeatedly, gives.
  [[nodiscard]] bool IsEscaped(std::string_view name) const;

  bool allow_control_;
};

}  // namespace pcache::origin::s3
