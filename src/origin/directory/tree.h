#pragma once

#include <string>
#include <string_view>

#include "base/unique_fd.h"
#include "origin/origin.h"

namespace pcache::origin::directory {

// One name in an open directory. The name is empty for the root's own marker.
struct Place {
  UniqueFd parent;
  std::string name;
};

enum class Missing : uint8_t { kFail, kCreate };

[[nodiscard]] inline bool IsMarker(std::string_view key) {
  return key.empty() || key.back() == '/';
}

// Turns keys into descriptors without ever leaving the root: each component is opened relative to
// the one before, and neither symbolic links nor ".." are followed. Thread-safe.
class Tree {
 public:
  explicit Tree(std::string root) : root_(std::move(root)) {}

  // `prefix` is empty or ends in '/'. Fails with kNotFound if a component is missing or is not a
  // directory (kNotDirectory when creating), and with kUnavailable if the root itself is gone.
  [[nodiscard]] Result<UniqueFd> OpenDirectory(std::string_view prefix, Missing missing) const;

  // Opens the directory that holds `key`, which may be a marker.
  [[nodiscard]] Result<Place> Locate(std::string_view key, Missing missing) const;

  [[nodiscard]] const std::string& root() const { return root_; }

 private:
  const std::string root_;
};

// Describes a file, a symbolic link or, with '/' added to `key`, a directory. Anything else is
// kNotFound.
[[nodiscard]] Result<Object> Describe(int parent, const std::string& name, std::string key);

// The version of an open file, as Describe would give it.
[[nodiscard]] Result<std::string> VersionOfOpenFile(int fd);

// Makes a change to the names in `directory` durable.
[[nodiscard]] Status SyncDirectory(int directory);

}  // namespace pcache::origin::directory
