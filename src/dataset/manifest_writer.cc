#include "dataset/manifest_writer.h"

#include <sys/stat.h>

#include <limits>
#include <optional>
#include <vector>

#include "dataset/layout/object_bounds.h"
#include "dataset/layout/summary.h"
#include "dataset/layout/table_writers.h"

namespace pcache::dataset {
namespace layout {
namespace {

TraitsRow RowOfTraits(const Traits& traits, uint64_t links_before) {
  return {traits.mode, traits.uid, traits.gid, static_cast<uint64_t>(traits.mtime_seconds),
          links_before};
}

std::unexpected<Error> Refuse(std::string_view path, std::string_view why) {
  return Fail(Code::kInvalid, "'{}' {}", path, why);
}

// A directory that may yet have subdirectories.
struct OpenDirectory {
  DirectoryIndex index = 0;
  std::string path;
  DirectoryRow row = {};
  std::string last_subdirectory;
  // Its files' names, for finding one that a subdirectory has too. Both come in order, so each name
  // is read once.
  uint64_t names_offset = 0;
  std::optional<SpoolReader> names;
  std::string name_read;
};

class SpoolingWriter final : public ManifestWriter {
 public:
  explicit SpoolingWriter(std::string scratch_directory) : scratch_(std::move(scratch_directory)) {}

  Result<ObjectIndex> AddObject(const Object& object) override {
    if (object.key.size() > kMaxTextBytes || object.version.size() > kMaxTextBytes) {
      return Refuse(object.key, "has too long a key or version");
    }
    if (object.size > kMaxFileBytes) return Refuse(object.key, "is larger than 5 TiB");
    const uint64_t index = bounds_.object_count();
    if (index == std::numeric_limits<ObjectIndex>::max()) {
      return Refuse(object.key, "is one object too many");
    }
    objects_.Add(ObjectRow{static_cast<uint64_t>(object.kind), object.size});
    keys_.Add(object.key);
    versions_.Add(object.version);
    bounds_.AddObject(object.size);
    return static_cast<ObjectIndex>(index);
  }

  Status AddDirectory(std::string_view path, const Traits& traits) override {
    if (!S_ISDIR(traits.mode)) return Refuse(path, "lacks the mode of a directory");
    if (path.size() > kMaxTextBytes) return Refuse(path, "is too long a path");
    if (!open_.empty()) {
      PCACHE_TRY(ReturnToParentOf(path));
    } else if (!path.empty()) {
      return Refuse(path, "comes before the top directory");
    }
    const Header& counts = summary_.counts();
    open_.push_back({.index = counts.directories,
                     .path = std::string(path),
                     .row = {.parent = open_.empty() ? kTopDirectory : open_.back().index,
                             .first_file = counts.files},
                     .names_offset = open_names_.size()});
    directory_rows_.Append(BytesOf(DirectoryRow{}));
    directory_traits_.Add(RowOfTraits(traits, 0));
    paths_.Add(StoredPath(path));
    summary_.AddDirectory(path, traits);
    return paths_.status();
  }

  Status AddFile(const File& file, std::span<const uint64_t> pieces) override {
    if (open_.empty()) return Refuse(file.name, "comes before the top directory");
    OpenDirectory& directory = open_.back();
    if (const std::string_view fault = FaultOf(file, pieces); !fault.empty()) {
      return Refuse(directory.path.empty() ? file.name : directory.path + '/' + file.name, fault);
    }
    ++directory.row.files;
    names_.Add(file.name);
    open_names_.Append(BytesOf(static_cast<uint8_t>(file.name.size())));
    open_names_.Append(file.name);
    file_traits_.Add(RowOfTraits(file.traits, summary_.counts().symlinks));

    // A file without bytes repeats its neighbour's place, which takes no more bits to store.
    const Location& location = file.location;
    location_.pieces_before = summary_.counts().pieces;
    if (S_ISLNK(file.traits.mode)) {
      location_.size = location_.hash = 0;
      targets_.Add(file.link_target);
      summary_.AddSymlink(file.name, file.link_target);
    } else {
      location_.size = location.size;
      location_.hash = location.size == 0 ? HashOfFile({}) : location.hash;
      summary_.AddFile(file.name, file.traits, location_.size, location_.hash);
    }
    if (location_.size > 0) {
      location_.object = location.object;
      location_.offset = location.offset;
      bounds_.AddUse(location.object, location.offset + location.size);
    }
    if (location_.size > kPieceBytes) {
      for (const uint64_t hash : pieces) pieces_.Add(NumberRow{hash});
    }
    locations_.Add(location_);
    return names_.status();
  }

  Result<WrittenManifest> Finish() override {
    if (open_.empty()) return Fail(Code::kInvalid, "a manifest needs a top directory");
    while (!open_.empty()) CloseDirectory();
    PCACHE_TRY(bounds_.Check());
    NumberTableWriter directories(scratch_, kColumns<DirectoryRow>);
    for (SpoolReader rows(directory_rows_, {0, directory_rows_.size()}); rows.remaining() > 0;) {
      directories.Add(Load<DirectoryRow>(PCACHE_TRY(rows.Take(sizeof(DirectoryRow))).data()));
    }

    std::array<SectionParts, kSectionCount> sections;
    sections[kObjects] = objects_.Finish();
    std::ranges::move(keys_.Finish(), &sections[kObjectKeys]);
    std::ranges::move(versions_.Finish(), &sections[kObjectVersions]);
    sections[kDirectories] = directories.Finish();
    sections[kDirectoryTraits] = directory_traits_.Finish();
    std::ranges::move(paths_.Finish(), &sections[kDirectoryPaths]);
    sections[kLocations] = locations_.Finish();
    sections[kFileTraits] = file_traits_.Finish();
    std::ranges::move(names_.Finish(), &sections[kFileNames]);
    std::ranges::move(targets_.Finish(), &sections[kLinkTargets]);
    sections[kPieces] = pieces_.Finish();

    Header header = summary_.ToHeader();
    header.objects = bounds_.object_count();
    UniqueFd file = PCACHE_TRY(Assemble(scratch_, header, sections));
    return WrittenManifest{.file = std::move(file),
                           .size = SizeOfFile(header),
                           .digest = std::string(header.digest.data(), kDigestBytes),
                           .file_count = header.files,
                           .total_bytes = header.total_bytes};
  }

 private:
  // Empty if there is none.
  [[nodiscard]] std::string_view FaultOf(const File& file, std::span<const uint64_t> pieces) const {
    if (!IsUsableName(file.name)) return "has a name that no file can have";
    if (open_.back().row.files > 0 && file.name <= names_.last()) {
      return file.name == names_.last() ? "occurs twice" : "is out of order";
    }
    if (S_ISLNK(file.traits.mode)) {
      return IsUsableTarget(file.link_target) ? "" : "has a target that no link can have";
    }
    if (!S_ISREG(file.traits.mode)) return "is neither a regular file nor a symbolic link";
    const Location& location = file.location;
    if (location.size > kMaxFileBytes || (location.size > 0 && location.offset > kMaxFileBytes)) {
      return "lies beyond the end of any object";
    }
    if (location.size > kPieceBytes && (pieces.size() != CountOfParts(location.size, kPieceBytes) ||
                                        HashOfFile(pieces) != location.hash)) {
      return "does not agree with the hashes of its pieces";
    }
    return "";
  }

  // Closes the directories that `path` is not in, and counts it in the one that it is.
  Status ReturnToParentOf(std::string_view path) {
    const size_t slash = path.rfind('/');
    const std::string_view parent_path =
        slash == std::string_view::npos ? "" : path.substr(0, slash);
    const std::string_view name = path.substr(slash + 1);
    if (!IsUsableName(name) || slash == 0)
      return Refuse(path, "has a name that no directory can have");
    while (open_.size() > 1 && open_.back().path != parent_path) CloseDirectory();
    OpenDirectory& parent = open_.back();
    if (parent.path != parent_path) return Refuse(path, "is out of order, or has no parent");
    if (name <= parent.last_subdirectory) {
      return Refuse(path, name == parent.last_subdirectory ? "occurs twice" : "is out of order");
    }
    if (PCACHE_TRY(HasFile(parent, name))) return Refuse(path, "is both a file and a directory");
    parent.last_subdirectory = name;
    ++parent.row.subdirectories;
    return {};
  }

  Result<bool> HasFile(OpenDirectory& directory, std::string_view name) {
    if (!directory.names) {
      const uint64_t offset = directory.names_offset;
      directory.names.emplace(open_names_, ByteRange{offset, open_names_.size() - offset},
                              4 * kKiB);
    }
    while (directory.name_read < name && directory.names->remaining() > 0) {
      const auto size = static_cast<uint8_t>(PCACHE_TRY(directory.names->Take(1)).front());
      directory.name_read = PCACHE_TRY(directory.names->Take(size));
    }
    return directory.name_read == name;
  }

  void CloseDirectory() {
    OpenDirectory& directory = open_.back();
    directory.row.descendants = summary_.counts().directories - directory.index - 1;
    directory_rows_.Overwrite(directory.index * sizeof(DirectoryRow), BytesOf(directory.row));
    open_names_.Truncate(directory.names_offset);
    open_.pop_back();
  }

  const std::string scratch_;
  Summary summary_;
  ObjectBounds bounds_{scratch_};
  std::vector<OpenDirectory> open_;  // From the top down to the latest.
  Spool open_names_{scratch_};
  Spool directory_rows_{scratch_};  // Not packed yet: a row is complete only when it is closed.
  LocationRow location_ = {};       // The latest file's.

  NumberTableWriter objects_{scratch_, kColumns<ObjectRow>};
  StringTableWriter keys_{scratch_};
  StringTableWriter versions_{scratch_};
  NumberTableWriter directory_traits_{scratch_, kColumns<TraitsRow>};
  StringTableWriter paths_{scratch_};
  NumberTableWriter locations_{scratch_, kColumns<LocationRow>};
  NumberTableWriter file_traits_{scratch_, kColumns<TraitsRow>};
  StringTableWriter names_{scratch_};
  StringTableWriter targets_{scratch_};
  NumberTableWriter pieces_{scratch_, kColumns<NumberRow>};
};

}  // namespace
}  // namespace layout

Result<std::unique_ptr<ManifestWriter>> ManifestWriter::Create(
    const std::string& scratch_directory) {
  // Better to learn now than after the work that the directory is of no use.
  PCACHE_TRY(Spool(scratch_directory).TakeFile());
  return std::make_unique<layout::SpoolingWriter>(scratch_directory);
}

bool DirectoryPrecedes(std::string_view left, std::string_view right) {
  const auto rank = [](char c) { return c == '/' ? 0 : static_cast<unsigned char>(c); };
  return std::ranges::lexicographical_compare(left, right, {}, rank, rank);
}

}  // namespace pcache::dataset
