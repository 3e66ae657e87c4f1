#pragma once

#include <string>
#include <string_view>

#include "origin/directory/tree.h"

namespace pcache::origin::directory {

// Reads one version of a file that other programs may replace or write to at any time.
class PinnedFile {
 public:
  // Fails with kStale if the key is gone or has another version.
  [[nodiscard]] static Result<PinnedFile> Open(const Tree& tree, std::string_view key,
                                               std::string_view version);

  // Fills `out`, or fails with kStale if the file has changed. Ignore `out` on failure.
  [[nodiscard]] Status ReadAt(uint64_t offset, ByteBuffer out) const;

 private:
  PinnedFile(UniqueFd fd, std::string_view version) : fd_(std::move(fd)), version_(version) {}

  [[nodiscard]] Status CheckVersion() const;

  UniqueFd fd_;
  std::string version_;
};

}  // namespace pcache::origin::directory
