#include "tar/tree_builder.h"

#include <algorithm>
#include <cstring>
#include <optional>

namespace pcache::tar {
namespace {

using namespace std::string_view_literals;
using dataset::ExternalSorter;

// Keys sort as a manifest does. A directory's is its path with NUL for each slash. A file's is its
// directory's, two NULs and its name. A hard link waits under its target's key and one more NUL,
// and so comes straight after the target.
constexpr std::string_view kBeforeName = "\0\0"sv;

std::string DirectoryKey(std::string_view path) {
  std::string key(path);
  std::ranges::replace(key, '/', '\0');
  return key;
}

std::string_view DirectoryAbove(std::string_view path) {
  const size_t slash = path.rfind('/');
  return path.substr(0, slash == std::string_view::npos ? 0 : slash);
}

std::string_view NameIn(std::string_view path) { return path.substr(path.rfind('/') + 1); }

std::string FileKey(std::string_view path) {
  return DirectoryKey(DirectoryAbove(path)).append(kBeforeName).append(NameIn(path));
}

std::string SortKey(const Member& member) {
  if (member.type == Member::Type::kDirectory) return DirectoryKey(member.path);
  if (member.type == Member::Type::kHardLink) return FileKey(member.link_target) + '\0';
  return FileKey(member.path);
}

struct PlacedMember {
  dataset::ObjectIndex archive = 0;
  Member member;
};

// The start of a sorted record's value. The path, the link's target and the hashes follow.
struct FixedPart {
  dataset::ObjectIndex archive;
  Member::Type type;
  dataset::Traits traits;
  uint64_t offset;
  uint64_t size;
  uint32_t path_bytes;
  uint32_t target_bytes;
};

Status Put(ExternalSorter& sorter, dataset::ObjectIndex archive, const Member& member) {
  const FixedPart fixed{archive,
                        member.type,
                        member.traits,
                        member.offset,
                        member.size,
                        static_cast<uint32_t>(member.path.size()),
                        static_cast<uint32_t>(member.link_target.size())};
  std::string value(AsText(std::as_bytes(std::span(&fixed, 1))));
  value.append(member.path).append(member.link_target);
  value.append(AsText(std::as_bytes(std::span(member.pieces))));
  return sorter.Add(SortKey(member), value);
}

PlacedMember Decode(std::string_view value) {
  FixedPart fixed;
  std::memcpy(&fixed, value.data(), sizeof(fixed));
  value.remove_prefix(sizeof(fixed));
  Member member{.type = fixed.type,
                .path = std::string(value.substr(0, fixed.path_bytes)),
                .traits = fixed.traits,
                .offset = fixed.offset,
                .size = fixed.size,
                .link_target = std::string(value.substr(fixed.path_bytes, fixed.target_bytes))};
  value.remove_prefix(fixed.path_bytes + fixed.target_bytes);
  member.pieces.resize(value.size() / sizeof(uint64_t));
  std::ranges::copy(AsBytes(value), std::as_writable_bytes(std::span(member.pieces)).begin());
  return {fixed.archive, std::move(member)};
}

// Visits the sorted members, each directory once, and fails at any other path that is repeated.
Status ForEachDistinct(ExternalSorter& sorter, const std::vector<std::string>& archive_names,
                       const auto& visit) {
  std::optional<std::string> last_key;
  dataset::ObjectIndex last_archive = 0;
  while (const auto record = PCACHE_TRY(sorter.Next())) {
    PlacedMember placed = Decode(record->value);
    PCACHE_CHECK(placed.archive < archive_names.size());
    const Member& member = placed.member;
    if (record->key == last_key && member.type != Member::Type::kHardLink) {
      if (member.type == Member::Type::kDirectory) continue;
      if (placed.archive == last_archive) {
        return Fail(Code::kInvalid, "'{}' occurs twice in {}", member.path,
                    archive_names[last_archive]);
      }
      return Fail(Code::kInvalid, "'{}' occurs twice: in {} and in {}", member.path,
                  archive_names[last_archive], archive_names[placed.archive]);
    }
    last_key = record->key;
    last_archive = placed.archive;
    PCACHE_TRY(visit(std::move(placed)));
  }
  return {};
}

// Gives a writer sorted members, and the directories that they only imply.
class DirectoryFiller {
 public:
  DirectoryFiller(dataset::ManifestWriter& writer, const dataset::Traits& implied)
      : writer_(writer), implied_(implied) {}

  Status Add(const PlacedMember& placed) {
    const Member& member = placed.member;
    if (member.type == Member::Type::kDirectory) return Enter(member.path, member.traits);
    PCACHE_TRY(Enter(DirectoryAbove(member.path), implied_));
    const dataset::Location location{placed.archive, member.offset, member.size,
                                     dataset::HashOfFile(member.pieces)};
    return writer_.AddFile(
        {std::string(NameIn(member.path)), member.traits, location, member.link_target},
        member.pieces);
  }

  // Does nothing if it is the latest directory or one above that.
  Status Enter(std::string_view path, const dataset::Traits& traits) {
    if (IsOpen(path)) return {};
    for (size_t end = 0; end < path.size(); end = path.find('/', end + 1)) {
      const std::string_view above = path.substr(0, end);
      if (!IsOpen(above)) PCACHE_TRY(writer_.AddDirectory(above, implied_));
    }
    latest_ = path;
    return writer_.AddDirectory(path, traits);
  }

 private:
  [[nodiscard]] bool IsOpen(std::string_view path) const {
    return latest_ && latest_->starts_with(path) &&
           (path.empty() || latest_->size() == path.size() || (*latest_)[path.size()] == '/');
  }

  dataset::ManifestWriter& writer_;
  dataset::Traits implied_;
  std::optional<std::string> latest_;
};

}  // namespace

TreeBuilder::TreeBuilder(std::string scratch_directory)
    : scratch_directory_(std::move(scratch_directory)),
      members_(ExternalSorter::Create(scratch_directory_)) {}

Status TreeBuilder::Add(dataset::ObjectIndex archive, const Member& member) {
  has_hard_links_ |= member.type == Member::Type::kHardLink;
  return Put(*members_, archive, member);
}

Status TreeBuilder::WriteTo(dataset::ManifestWriter& writer, const dataset::Traits& implied,
                            const std::vector<std::string>& archive_names) {
  if (has_hard_links_) PCACHE_TRY(ResolveHardLinks(archive_names));
  DirectoryFiller filler(writer, implied);
  PCACHE_TRY(ForEachDistinct(*members_, archive_names,
                             [&](const PlacedMember& placed) { return filler.Add(placed); }));
  return filler.Enter("", implied);  // In case there was nothing at all.
}

Status TreeBuilder::ResolveHardLinks(const std::vector<std::string>& archive_names) {
  auto resolved = ExternalSorter::Create(scratch_directory_);
  std::optional<PlacedMember> target;
  PCACHE_TRY(ForEachDistinct(*members_, archive_names, [&](PlacedMember placed) -> Status {
    const Member& member = placed.member;
    if (member.type != Member::Type::kHardLink) {
      target = std::move(placed);
      return Put(*resolved, target->archive, target->member);
    }
    if (!target || target->archive != placed.archive || target->member.path != member.link_target ||
        target->member.type == Member::Type::kDirectory) {
      return Fail(Code::kInvalid, "'{}' is a hard link to '{}', which is not a file in {}",
                  member.path, member.link_target, archive_names[placed.archive]);
    }
    Member copy = target->member;
    copy.path = member.path;
    return Put(*resolved, placed.archive, copy);
  }));
  members_ = std::move(resolved);
  return {};
}

}  // namespace pcache::tar
