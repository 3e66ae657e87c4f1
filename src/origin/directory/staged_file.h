#pragma once

#include <string>
#include <string_view>

#include "origin/directory/tree.h"

namespace pcache::origin::directory {

// A file being written under .pcache/staging/. It is removed unless it gets published.
class StagedFile {
 public:
  // `tree` and `upload` must outlive this.
  StagedFile(const Tree& tree, const Upload& upload) : tree_(tree), upload_(upload) {}
  ~StagedFile();
  StagedFile(const StagedFile&) = delete;
  StagedFile& operator=(const StagedFile&) = delete;

  // Writes and syncs the upload's bytes, with the mode and owner of the file now at `target`.
  [[nodiscard]] Status Write(const Place& target);

  // Renames the file over `target`, but does not sync that directory. If the upload requires the
  // key not to exist and it does, fails with kConflict.
  [[nodiscard]] Result<Object> Publish(const Place& target);

  // Removes what crashed writers of this key and write id left.
  [[nodiscard]] static Status RemoveAbandoned(const Tree& tree, std::string_view key,
                                              std::string_view write_id);

 private:
  [[nodiscard]] Status WriteContent();

  const Tree& tree_;
  const Upload& upload_;
  Place staged_;
  UniqueFd fd_;
};

// The write id that the regular file at `place` was stamped with, or nothing.
[[nodiscard]] std::string StampedWriteId(const Place& place, std::string_view version);

}  // namespace pcache::origin::directory
