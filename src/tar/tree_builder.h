#pragma once

#include <memory>
#include <string>
#include <vector>

#include "base/result.h"
#include "dataset/external_sorter.h"
#include "dataset/manifest_writer.h"
#include "tar/member.h"

namespace pcache::tar {

// Makes one tree of the members of any number of archives, in bounded memory. For one thread.
class TreeBuilder {
 public:
  explicit TreeBuilder(std::string scratch_directory);

  // In any order. `archive` is its number in the manifest.
  [[nodiscard]] Status Add(dataset::ObjectIndex archive, const Member& member);

  // Gives `writer` every directory and file, once; the objects are left to the caller. A hard link
  // becomes a file with its target's bytes. A directory may be in many archives, and has the traits
  // of the first added; one that is in none has `implied`. Any other path that occurs twice, or a
  // hard link to nothing in its archive, is kInvalid. Errors call archive N `archive_names[N]`.
  [[nodiscard]] Status WriteTo(dataset::ManifestWriter& writer, const dataset::Traits& implied,
                               const std::vector<std::string>& archive_names);

 private:
  [[nodiscard]] Status ResolveHardLinks(const std::vector<std::string>& archive_names);

  std::string scratch_directory_;
  std::unique_ptr<dataset::ExternalSorter> members_;
  bool has_hard_links_ = false;
};

}  // namespace pcache::tar
