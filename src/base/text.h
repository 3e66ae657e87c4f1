#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace pcache {

// Escapes control characters as \xNN, for terminals and logs.
[[nodiscard]] std::string Printable(std::string_view text);

[[nodiscard]] std::string Hex(std::string_view bytes);

// The non-empty pieces between separators. They point into `text`.
[[nodiscard]] std::vector<std::string_view> Split(std::string_view text, char separator);

[[nodiscard]] std::string_view Trim(std::string_view text);

}  // namespace pcache
