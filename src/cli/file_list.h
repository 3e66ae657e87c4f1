#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "base/result.h"

namespace pcache::cli {

// The paths in a list as people save them: one a line, with any line ending and byte order mark.
// Blank lines, "# comments", and the spaces and quotes around a path are dropped. A list that has
// NUL bytes is split at those instead, and taken exactly.
[[nodiscard]] Result<std::vector<std::string>> ParseFileList(std::string bytes);

// Reads and parses a file, or standard input for "-". An empty list is an error.
[[nodiscard]] Result<std::vector<std::string>> ReadFileList(const std::string& file);

// Drops the repeats, and the paths under another, from paths of the namespace. Keeps their order.
[[nodiscard]] std::vector<std::string> WithoutOverlaps(const std::vector<std::string>& paths);

}  // namespace pcache::cli
