#include "dataset/manifest.h"

#include <sys/stat.h>

#include <limits>

#include "dataset/layout/check_tree.h"
#include "dataset/layout/string_table.h"

namespace pcache::dataset {
namespace layout {
namespace {

[[gnu::cold]] std::unexpected<Error> Damaged(std::string_view what, uint64_t index) {
  return Fail(Code::kCorrupt, "the manifest is damaged at {} {}", what, index);
}

[[gnu::cold]] std::unexpected<Error> OutOfRange(std::string_view what, uint64_t index) {
  return Fail(Code::kInvalid, "the manifest has no {} {}", what, index);
}

Traits TraitsOf(const TraitsRow& row) {
  return {.mode = static_cast<uint32_t>(row.mode),
          .uid = static_cast<uint32_t>(row.uid),
          .gid = static_cast<uint32_t>(row.gid),
          .mtime_seconds = static_cast<int64_t>(row.mtime_seconds)};
}

// What the stored paths of a directory's subdirectories begin with.
std::string PrefixBelow(std::string_view path) {
  return path.empty() ? std::string() : StoredPath(path) + '\0';
}

// Trusts nothing that it reads: checksums show that bytes are as they were written, but anyone who
// can write to a bucket can have written them.
class StoredManifest final : public Manifest {
 public:
  StoredManifest(ByteView body, const Header& header) : header_(header), pages_(body) {}

  [[nodiscard]] bool IsPlausible() const {
    return pages_.Get(0, sizeof(Header)) != nullptr && header_.directories > 0 &&
           header_.objects <= std::numeric_limits<ObjectIndex>::max() &&
           header_.symlinks <= header_.files && objects_.IsPlausible() && keys_.IsPlausible() &&
           versions_.IsPlausible() && directories_.IsPlausible() &&
           directory_traits_.IsPlausible() && paths_.IsPlausible() && locations_.IsPlausible() &&
           file_traits_.IsPlausible() && names_.IsPlausible() && targets_.IsPlausible() &&
           pieces_.IsPlausible();
  }

  uint64_t file_count() const override { return header_.files; }
  uint64_t symlink_count() const override { return header_.symlinks; }
  uint64_t directory_count() const override { return header_.directories; }
  ObjectIndex object_count() const override { return static_cast<ObjectIndex>(header_.objects); }
  uint64_t total_bytes() const override { return header_.total_bytes; }
  std::string_view digest() const override { return {header_.digest.data(), kDigestBytes}; }
  bool is_public() const override { return (header_.flags & kPublicFlag) != 0; }

  Result<Object> GetObject(ObjectIndex index) const override {
    if (index >= header_.objects) return OutOfRange("object", index);
    const auto row = objects_.Get(index);
    auto key = keys_.Get(index);
    auto version = versions_.Get(index);
    if (!row || !key || !version || row->size > kMaxFileBytes ||
        row->kind > static_cast<uint64_t>(Object::Kind::kForeign)) {
      return Damaged("object", index);
    }
    return Object{static_cast<Object::Kind>(row->kind), *std::move(key), *std::move(version),
                  row->size};
  }

  Result<Directory> GetDirectory(DirectoryIndex index) const override {
    const DirectoryRow row = PCACHE_TRY(RowOf(index));
    const auto traits = directory_traits_.Get(index);
    if (!traits || !S_ISDIR(traits->mode)) return Damaged("directory", index);
    return Directory{.path = PCACHE_TRY(DirectoryPath(index)),
                     .traits = TraitsOf(*traits),
                     .parent = row.parent,
                     .first_file = row.first_file,
                     .file_count = row.files,
                     .subdirectory_count = row.subdirectories};
  }

  Result<File> GetFile(FileIndex index) const override {
    const Location location = PCACHE_TRY(Locate(index));
    const auto traits = file_traits_.Get(index);
    if (!traits) return Damaged("file", index);
    File file{
        .name = PCACHE_TRY(FileName(index)), .traits = TraitsOf(*traits), .location = location};
    if (S_ISREG(traits->mode)) return file;
    auto target = targets_.Get(traits->links_before);
    if (!S_ISLNK(traits->mode) || !target || !IsUsableTarget(*target))
      return Damaged("file", index);
    file.link_target = *std::move(target);
    return file;
  }

  Result<Location> Locate(FileIndex index) const override {
    if (index >= header_.files) return OutOfRange("file", index);
    const auto row = locations_.Get(index);
    if (!row) return Damaged("file", index);
    if (row->size == 0) return Location{.hash = row->hash};
    const auto object = objects_.Get(row->object);
    if (!object || object->size > kMaxFileBytes || row->size > object->size ||
        row->offset > object->size - row->size) {
      return Damaged("file", index);
    }
    return Location{static_cast<ObjectIndex>(row->object), row->offset, row->size, row->hash};
  }

  Result<uint64_t> GetPieceHash(FileIndex index, uint64_t piece) const override {
    if (index >= header_.files) return OutOfRange("file", index);
    const auto row = locations_.Get(index);
    if (!row) return Damaged("file", index);
    if (piece == 0 && row->size <= kPieceBytes) return row->hash;
    if (piece >= CountOfParts(row->size, kPieceBytes)) {
      return Fail(Code::kInvalid, "file {} of the manifest has no piece {}", index, piece);
    }
    const auto hash = pieces_.Get(row->pieces_before + piece);
    if (!hash) return Damaged("file", index);
    return hash->value;
  }

  Result<DirectoryIndex> DirectoryOf(FileIndex index) const override {
    if (index >= header_.files) return OutOfRange("file", index);
    for (DirectoryIndex low = 0, end = header_.directories; low < end;) {
      const DirectoryIndex middle = low + ((end - low) / 2);
      const auto row = directories_.Get(middle);
      if (!row) break;
      if (index < row->first_file) {
        end = middle;
      } else if (index - row->first_file >= row->files) {
        low = middle + 1;
      } else {
        return middle;
      }
    }
    return Damaged("the directory of file", index);
  }

  Result<std::string> PathOf(FileIndex index) const override {
    const DirectoryIndex directory = PCACHE_TRY(DirectoryOf(index));
    std::string path = PCACHE_TRY(DirectoryPath(directory));
    if (!path.empty()) path += '/';
    path += PCACHE_TRY(FileName(index));
    return path;
  }

  Result<std::optional<Entry>> Lookup(DirectoryIndex directory,
                                      std::string_view name) const override {
    const DirectoryRow row = PCACHE_TRY(RowOf(directory));
    if (!IsUsableName(name)) return std::nullopt;
    const auto file = Search(names_, row.first_file, row.files, name);
    if (!file) return Damaged("directory", directory);
    if (*file != kAbsent) return Entry{.is_directory = false, .index = *file};
    if (row.descendants == 0) return std::nullopt;

    const std::string stored = PrefixBelow(PCACHE_TRY(DirectoryPath(directory))).append(name);
    const auto found = Search(paths_, directory + 1, row.descendants, stored);
    if (!found) return Damaged("directory", directory);
    if (*found == kAbsent) return std::nullopt;
    return Entry{.is_directory = true, .index = *found};
  }

  Result<std::optional<Entry>> Find(std::string_view path) const override {
    if (path.empty()) return Entry{.is_directory = true, .index = kTopDirectory};
    const size_t slash = path.rfind('/');
    if (slash == std::string_view::npos) return Lookup(kTopDirectory, path);
    if (path.contains('\0')) return std::nullopt;
    const auto directory =
        Search(paths_, 1, header_.directories - 1, StoredPath(path.substr(0, slash)));
    if (!directory) return Damaged("directory", kTopDirectory);
    if (*directory == kAbsent) return std::nullopt;
    return Lookup(*directory, path.substr(slash + 1));
  }

  Result<std::vector<Child>> List(DirectoryIndex directory, std::string_view after,
                                  size_t limit) const override {
    const DirectoryRow row = PCACHE_TRY(RowOf(directory));
    // No name holds a NUL, so this is the least that comes after `after` and all beneath it.
    const std::string least = std::string(after.substr(0, after.find('\0'))) + '\1';
    std::vector<Child> files;
    std::vector<Child> subdirectories;
    const std::string prefix = PrefixBelow(PCACHE_TRY(DirectoryPath(directory)));
    if (!ListFiles(row, least, limit, files) ||
        !ListSubdirectories(directory, row, prefix, least, limit, subdirectories)) {
      return Damaged("directory", directory);
    }

    std::vector<Child> children;
    auto file = files.begin();
    auto subdirectory = subdirectories.begin();
    while (children.size() < limit &&
           (file != files.end() || subdirectory != subdirectories.end())) {
      const bool file_is_next = subdirectory == subdirectories.end() ||
                                (file != files.end() && file->name < subdirectory->name);
      Child& next = file_is_next ? *file++ : *subdirectory++;
      const std::string_view before = children.empty() ? after : children.back().name;
      if (!IsUsableName(next.name) || next.name <= before) return Damaged("directory", directory);
      children.push_back(std::move(next));
    }
    // The next call would pass over a name that is both a file's and a directory's.
    if (!children.empty() && file != files.end() && file->name <= children.back().name) {
      return Damaged("directory", directory);
    }
    return children;
  }

  Status CheckAll() const override {
    for (uint64_t offset = 0; offset < header_.body_bytes; offset += kPageBytes) {
      if (pages_.Get(offset, 1) == nullptr) return Damaged("page", offset / kPageBytes);
    }
    for (DirectoryIndex index = 0; index < header_.directories; ++index) {
      PCACHE_TRY(CheckDescendants(index));
    }
    return CheckTree(*this, header_);
  }

 private:
  static constexpr uint64_t kAbsent = ~uint64_t{0};

  // The index of `key` among `count` strings, or kAbsent. Nothing if they are damaged.
  static std::optional<uint64_t> Search(const StringTable& table, uint64_t first, uint64_t count,
                                        std::string_view key) {
    StringTable::Cursor cursor(table);
    const auto index = cursor.Seek(first, first + count, key);
    if (!index) return std::nullopt;
    return *index < first + count && cursor.text() == key ? *index : kAbsent;
  }

  // Parents have lower numbers than their children, so no walk can go round in a circle.
  Result<DirectoryRow> RowOf(DirectoryIndex index) const {
    if (index >= header_.directories) return OutOfRange("directory", index);
    const auto row = directories_.Get(index);
    if (!row || row->parent >= std::max<uint64_t>(index, 1) ||
        row->descendants >= header_.directories - index || row->subdirectories > row->descendants ||
        row->first_file > header_.files || row->files > header_.files - row->first_file) {
      return Damaged("directory", index);
    }
    return *row;
  }

  Result<std::string> DirectoryPath(DirectoryIndex index) const {
    auto path = paths_.Get(index);
    if (!path || path->empty() != (index == kTopDirectory)) return Damaged("directory", index);
    for (size_t start = 0; !path->empty() && start <= path->size();) {
      const size_t end = std::min(path->find('\0', start), path->size());
      if (!IsUsableName(std::string_view(*path).substr(start, end - start))) {
        return Damaged("directory", index);
      }
      if (end < path->size()) (*path)[end] = '/';
      start = end + 1;
    }
    return *std::move(path);
  }

  Result<std::string> FileName(FileIndex index) const {
    auto name = names_.Get(index);
    if (!name || !IsUsableName(*name)) return Damaged("file", index);
    return *std::move(name);
  }

  bool ListFiles(const DirectoryRow& row, std::string_view least, size_t limit,
                 std::vector<Child>& out) const {
    StringTable::Cursor cursor(names_);
    const FileIndex end = row.first_file + row.files;
    const auto first = cursor.Seek(row.first_file, end, least);
    if (!first) return false;
    for (FileIndex index = *first; index < end && out.size() < limit; ++index) {
      if (!cursor.MoveTo(index)) return false;
      out.push_back({std::string(cursor.text()), {.is_directory = false, .index = index}});
    }
    return true;
  }

  bool ListSubdirectories(DirectoryIndex directory, const DirectoryRow& row,
                          const std::string& prefix, const std::string& least, size_t limit,
                          std::vector<Child>& out) const {
    StringTable::Cursor cursor(paths_);
    const DirectoryIndex end = directory + 1 + row.descendants;
    const auto first = cursor.Seek(directory + 1, end, prefix + least);
    if (!first) return false;
    for (DirectoryIndex index = *first; index < end && out.size() < limit;) {
      const auto child = RowOf(index);
      if (!child || child->parent != directory || !cursor.MoveTo(index) ||
          !cursor.text().starts_with(prefix)) {
        return false;
      }
      out.push_back({std::string(cursor.text().substr(prefix.size())),
                     {.is_directory = true, .index = index}});
      index += 1 + child->descendants;
    }
    return true;
  }

  // Lookup finds a directory only if it is among its parent's descendants.
  Status CheckDescendants(DirectoryIndex index) const {
    const DirectoryRow row = PCACHE_TRY(RowOf(index));
    const DirectoryRow parent = PCACHE_TRY(RowOf(row.parent));
    if (index + row.descendants <= row.parent + parent.descendants) return {};
    return Damaged("directory", index);
  }

  Region RegionOf(size_t section) const {
    uint64_t offset = sizeof(Header);
    for (size_t before = 0; before < section; ++before) offset += header_.section_bytes[before];
    return {pages_, offset, header_.section_bytes[section]};
  }

  StringTable StringsOf(Section section, uint64_t count) const {
    return {RegionOf(section), RegionOf(section + 1), count};
  }

  const Header header_;
  const Pages pages_;
  const NumberTable<ObjectRow> objects_{RegionOf(kObjects), header_.objects};
  const StringTable keys_ = StringsOf(kObjectKeys, header_.objects);
  const StringTable versions_ = StringsOf(kObjectVersions, header_.objects);
  const NumberTable<DirectoryRow> directories_{RegionOf(kDirectories), header_.directories};
  const NumberTable<TraitsRow> directory_traits_{RegionOf(kDirectoryTraits), header_.directories};
  const StringTable paths_ = StringsOf(kDirectoryPaths, header_.directories);
  const NumberTable<LocationRow> locations_{RegionOf(kLocations), header_.files};
  const NumberTable<TraitsRow> file_traits_{RegionOf(kFileTraits), header_.files};
  const StringTable names_ = StringsOf(kFileNames, header_.files);
  const StringTable targets_ = StringsOf(kLinkTargets, header_.symlinks);
  const NumberTable<NumberRow> pieces_{RegionOf(kPieces), header_.pieces};
};

// Checks enough of the header to find the checksum that covers it.
Result<Header> ReadHeader(ByteView bytes) {
  if (!AsText(bytes).starts_with(kMagic)) {
    return Fail(Code::kCorrupt, "the manifest is damaged, or is not one: it starts wrongly");
  }
  Header header;
  std::memcpy(&header, bytes.data(), std::min(bytes.size(), sizeof(header)));
  if (header.format > kFormat && header.format == ~header.format_complement) {
    return Fail(Code::kUnsupported,
                "the manifest has format {}, and this PCache reads only up to {}: upgrade it",
                header.format, kFormat);
  }
  const uint64_t body = header.body_bytes;
  if (body < sizeof(header) || body > bytes.size() || !AsText(bytes).ends_with(kMagic) ||
      bytes.size() - body != (CountOfParts(body, kPageBytes) * sizeof(uint64_t)) + kMagic.size()) {
    return Fail(Code::kCorrupt, "the manifest is damaged or cut short, at {} bytes", bytes.size());
  }
  uint64_t left = body - sizeof(header);
  for (const uint64_t size : header.section_bytes) {
    if (size > left) return Damaged("page", 0);
    left -= size;
  }
  if (left != 0 || header.format != kFormat || header.format_complement != ~kFormat) {
    return Damaged("page", 0);
  }
  return header;
}

}  // namespace
}  // namespace layout

Result<std::unique_ptr<Manifest>> Manifest::Open(ByteView bytes) {
  const layout::Header header = PCACHE_TRY(layout::ReadHeader(bytes));
  auto manifest = std::make_unique<layout::StoredManifest>(bytes.first(header.body_bytes), header);
  if (!manifest->IsPlausible()) return layout::Damaged("page", 0);
  return manifest;
}

uint64_t InodeNumberOf(uint64_t version_id, Entry entry) {
  // Entries of one version never collide, and those of two only if their ids are very close. The
  // top bit keeps them apart from the namespace's own.
  const uint64_t within = (entry.index * 2) + (entry.is_directory ? 0 : 1);
  return ((version_id * 0x9e3779b97f4a7c15) + within) | (uint64_t{1} << 63);
}

}  // namespace pcache::dataset
