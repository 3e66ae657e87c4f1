#pragma once

#include <algorithm>
#include <string>
#include <string_view>

// Lexical operations on absolute paths that have no ".", ".." or repeated or final slash.
namespace pcache {

// An empty `name` gives the directory itself.
[[nodiscard]] inline std::string ChildPath(std::string_view directory, std::string_view name) {
  std::string path(directory);
  if (!name.empty() && !path.ends_with('/')) path += '/';
  return path.append(name);
}

// The root is its own parent.
[[nodiscard]] inline std::string_view ParentPath(std::string_view path) {
  return path.substr(0, std::max<size_t>(path.rfind('/'), 1));
}

[[nodiscard]] inline std::string_view LastName(std::string_view path) {
  return path.substr(path.rfind('/') + 1);
}

[[nodiscard]] inline bool IsAtOrUnder(std::string_view path, std::string_view directory) {
  return path.starts_with(directory) &&
         (directory == "/" || path.size() == directory.size() || path[directory.size()] == '/');
}

// What follows `directory` in a path at or under it, with no leading slash.
[[nodiscard]] inline std::string_view PathBelow(std::string_view path, std::string_view directory) {
  path.remove_prefix(directory.size());
  return path.starts_with('/') ? path.substr(1) : path;
}

}  // namespace pcache
