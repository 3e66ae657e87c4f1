#pragma once

#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/result.h"
#include "dataset/entries.h"

namespace pcache::dataset {

struct Directory {
  std::string path;  // From the top, with no slash at either end; empty for the top itself.
  Traits traits;
  DirectoryIndex parent = kTopDirectory;
  // Its own files are numbered consecutively, in byte order of their names.
  FileIndex first_file = 0;
  uint64_t file_count = 0;
  uint64_t subdirectory_count = 0;
};

// Names a file or a directory of a manifest.
struct Entry {
  bool is_directory = false;
  uint64_t index = 0;

  bool operator==(const Entry&) const = default;
};

struct Child {
  std::string name;
  Entry entry;
};

// The index of one version of a dataset, read in place (docs/formats/dataset.md). Opening takes
// constant time: each part is checked when it is first used, and damage is kCorrupt. An index that
// is out of range is kInvalid. Thread-safe, and free of locks, so that a forked child can go on.
//
// Directories are numbered depth first, by name, and files by directory and then by name.
class Manifest {
 public:
  // `bytes` must outlive it, and never change. A later format is kUnsupported.
  [[nodiscard]] static Result<std::unique_ptr<Manifest>> Open(ByteView bytes);
  virtual ~Manifest() = default;

  // Symbolic links count as files.
  [[nodiscard]] virtual uint64_t file_count() const = 0;
  [[nodiscard]] virtual uint64_t symlink_count() const = 0;
  [[nodiscard]] virtual uint64_t directory_count() const = 0;
  [[nodiscard]] virtual ObjectIndex object_count() const = 0;
  [[nodiscard]] virtual uint64_t total_bytes() const = 0;
  // 32 hexadecimal digits, from names, types and contents alone. It tells versions apart, but is
  // not cryptographic: someone who tries can make two that share one.
  [[nodiscard]] virtual std::string_view digest() const = 0;
  // Whether the modes let anyone read all of it.
  [[nodiscard]] virtual bool is_public() const = 0;

  [[nodiscard]] virtual Result<Object> GetObject(ObjectIndex index) const = 0;
  [[nodiscard]] virtual Result<Directory> GetDirectory(DirectoryIndex index) const = 0;
  [[nodiscard]] virtual Result<File> GetFile(FileIndex index) const = 0;
  // Much faster than GetFile. The location lies inside its object. A symbolic link's is empty.
  [[nodiscard]] virtual Result<Location> Locate(FileIndex index) const = 0;
  // The hash of the piece that starts at `piece * kPieceBytes`.
  [[nodiscard]] virtual Result<uint64_t> GetPieceHash(FileIndex index, uint64_t piece) const = 0;
  [[nodiscard]] virtual Result<DirectoryIndex> DirectoryOf(FileIndex index) const = 0;
  [[nodiscard]] virtual Result<std::string> PathOf(FileIndex index) const = 0;

  [[nodiscard]] virtual Result<std::optional<Entry>> Lookup(DirectoryIndex directory,
                                                            std::string_view name) const = 0;
  // `path` is spelled as in Directory. Follows no symbolic link.
  [[nodiscard]] virtual Result<std::optional<Entry>> Find(std::string_view path) const = 0;
  // Up to `limit` files and directories after the name `after`, in byte order.
  [[nodiscard]] virtual Result<std::vector<Child>> List(DirectoryIndex directory,
                                                        std::string_view after,
                                                        size_t limit) const = 0;

  // Checks every byte, the order of everything, and the digest.
  [[nodiscard]] virtual Status CheckAll() const = 0;
};

// The inode number that a mount shows for an entry of the version with this id.
[[nodiscard]] uint64_t InodeNumberOf(uint64_t version_id, Entry entry);

}  // namespace pcache::dataset
