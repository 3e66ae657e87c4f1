#pragma once

#include <memory>
#include <span>
#include <string>
#include <string_view>

#include "base/result.h"
#include "base/unique_fd.h"
#include "dataset/entries.h"

namespace pcache::dataset {

struct WrittenManifest {
  UniqueFd file;  // Has no name.
  uint64_t size = 0;
  std::string digest;
  uint64_t file_count = 0;
  uint64_t total_bytes = 0;
};

// Builds a manifest of any size in bounded memory, through nameless scratch files. For one thread.
// Names out of order, repeated or unusable are kInvalid, by name. After an error it is of no use.
class ManifestWriter {
 public:
  [[nodiscard]] static Result<std::unique_ptr<ManifestWriter>> Create(
      const std::string& scratch_directory);
  virtual ~ManifestWriter() = default;

  // Objects are numbered from 0 as they are added, which may be after the files that are in them.
  [[nodiscard]] virtual Result<ObjectIndex> AddObject(const Object& object) = 0;

  // Depth first, by name, starting with the top (""). A directory's own files come straight after
  // it, and before its subdirectories.
  [[nodiscard]] virtual Status AddDirectory(std::string_view path, const Traits& traits) = 0;
  // To the latest directory. `pieces` has the hashes of a file that has more than one. Of an
  // empty file's location nothing is used, nor of a symbolic link's.
  [[nodiscard]] virtual Status AddFile(const File& file, std::span<const uint64_t> pieces) = 0;

  [[nodiscard]] virtual Result<WrittenManifest> Finish() = 0;
};

// The order of directories in a manifest: byte order, name by name.
[[nodiscard]] bool DirectoryPrecedes(std::string_view left, std::string_view right);

}  // namespace pcache::dataset
