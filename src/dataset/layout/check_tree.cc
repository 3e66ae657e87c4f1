#include "dataset/layout/check_tree.h"

#include <sys/stat.h>

#include <tuple>
#include <vector>

#include "dataset/layout/summary.h"

namespace pcache::dataset::layout {
namespace {

constexpr size_t kNamesAtOnce = 4096;

std::unexpected<Error> Inconsistent(std::string_view what, std::string_view path) {
  return Fail(Code::kCorrupt, "the manifest is damaged: {} '/{}'", what, path);
}

// List refuses names that are out of order or repeated, so it only remains to count them.
Status CheckListing(const Manifest& manifest, DirectoryIndex index, const Directory& directory) {
  uint64_t files = 0;
  uint64_t subdirectories = 0;
  for (std::string after;;) {
    const std::vector<Child> children = PCACHE_TRY(manifest.List(index, after, kNamesAtOnce));
    for (const Child& child : children) ++(child.entry.is_directory ? subdirectories : files);
    if (children.size() < kNamesAtOnce) break;
    after = children.back().name;
  }
  if (files == directory.file_count && subdirectories == directory.subdirectory_count) return {};
  return Inconsistent("it miscounts what is in", directory.path);
}

Status CheckFile(const Manifest& manifest, FileIndex index, Summary& summary) {
  const File file = PCACHE_TRY(manifest.GetFile(index));
  const Location& location = file.location;
  bool agree = true;
  if (S_ISLNK(file.traits.mode)) {
    summary.AddSymlink(file.name, file.link_target);
    agree = location == Location{};
  } else {
    summary.AddFile(file.name, file.traits, location.size, location.hash);
    std::vector<uint64_t> pieces(CountOfParts(location.size, kPieceBytes));
    for (uint64_t piece = 0; piece < pieces.size(); ++piece) {
      pieces[piece] = PCACHE_TRY(manifest.GetPieceHash(index, piece));
    }
    agree = HashOfFile(pieces) == location.hash;
  }
  if (agree) return {};
  return Inconsistent("it has the wrong hash for", PCACHE_TRY(manifest.PathOf(index)));
}

auto ClaimsOf(const Header& header) {
  return std::tuple(header.flags, header.files, header.symlinks, header.pieces, header.total_bytes,
                    header.digest);
}

}  // namespace

Status CheckTree(const Manifest& manifest, const Header& header) {
  for (ObjectIndex index = 0; index < manifest.object_count(); ++index) {
    PCACHE_TRY(manifest.GetObject(index));
  }
  Summary summary;
  std::string previous;
  uint64_t listed = 1;
  for (DirectoryIndex index = 0; index < manifest.directory_count(); ++index) {
    const Directory directory = PCACHE_TRY(manifest.GetDirectory(index));
    std::string stored = StoredPath(directory.path);
    if ((index != kTopDirectory && stored <= previous) ||
        directory.first_file != summary.counts().files) {
      return Inconsistent("it is out of order at", directory.path);
    }
    previous = std::move(stored);
    PCACHE_TRY(CheckListing(manifest, index, directory));
    listed += directory.subdirectory_count;
    summary.AddDirectory(directory.path, directory.traits);
    for (uint64_t file = 0; file < directory.file_count; ++file) {
      PCACHE_TRY(CheckFile(manifest, directory.first_file + file, summary));
    }
  }
  if (listed != header.directories || ClaimsOf(summary.ToHeader()) != ClaimsOf(header)) {
    return Fail(Code::kCorrupt, "the manifest is damaged: its digest or its totals are wrong");
  }
  return {};
}

}  // namespace pcache::dataset::layout
