#pragma once

#include <optional>

#include "preload/mappings.h"
#include "preload/memory_file.h"

// From the program's paths to the files of datasets.
//
// The kernel still walks each path as far as the version's directory. So tags, symbolic links on
// the way, permissions, chroot and unmounting mean just what they do without the library, and only
// the rest of the path, which can never change, is looked up in the manifest.
namespace pcache::preload {

struct LocatedFile {
  VersionTable::Hold version;
  Label label;
  dataset::Location location;
};

// False for nearly every path outside a dataset, at the cost of one scan of it. Paths that are
// relative to a directory inside one are looked at only after the process has named a dataset.
[[nodiscard]] bool MayBeInDataset(const char* path);
// Call it when the working directory may have changed.
void NoticeWorkingDirectory();

// The regular file that openat would find. Nothing, if there is none or if that is hard to say.
[[nodiscard]] std::optional<LocatedFile> Locate(int directory, const char* path);

}  // namespace pcache::preload
