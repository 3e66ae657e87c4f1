#include "connect/mount_table.h"

#include <algorithm>
#include <array>
#include <cctype>
#include <charconv>
#include <filesystem>

#include "base/bytes.h"
#include "base/environment.h"
#include "base/slash_path.h"
#include "base/text.h"

namespace pcache::connect {
namespace {

constexpr std::string_view kDevicePrefix = "pcache:";
constexpr int kMaxLinksFollowed = 40;

// Replaces each `mark` that is followed by `digits` digits with the byte that they spell.
std::string Unescape(std::string_view text, char mark, size_t digits, int base) {
  std::string plain;
  while (!text.empty()) {
    const std::string_view code = text.substr(1, digits);
    unsigned char byte = 0;
    const bool escaped = text.front() == mark && code.size() == digits &&
                         std::from_chars(code.begin(), code.end(), byte, base).ptr == code.end();
    plain += escaped ? static_cast<char>(byte) : text.front();
    text.remove_prefix(escaped ? 1 + digits : 1);
  }
  return plain;
}

std::string MountField(std::string_view field) { return Unescape(field, '\\', 3, 8); }

void PushNames(std::string_view path, std::vector<std::string>& stack) {
  const auto names = Split(path, '/');
  stack.insert(stack.end(), names.rbegin(), names.rend());
}

}  // namespace

bool MountEntry::is_network() const {
  static constexpr auto kTypes = std::to_array<std::string_view>({
      "9p",
      "afs",
      "beegfs",
      "ceph",
      "cifs",
      "gpfs",
      "lustre",
      "nfs",
      "nfs4",
      "panfs",
      "smb3",
      "wekafs",
      "fuse.ceph-fuse",
      "fuse.rclone",
      "fuse.gcsfuse",
      "fuse.juicefs",
      "fuse.pcache",
      "fuse.glusterfs",
      "fuse.s3fs",
      "fuse.seaweedfs",
      "fuse.sshfs",
      "fuse.geesefs",
  });
  return std::ranges::count(kTypes, type) > 0;
}

std::string DeviceName(std::string_view state) {
  // Percent-encoded, since it passes through mount options, where commas and more have meanings.
  std::string name(kDevicePrefix);
  for (const char c : state) {
    const bool plain =
        std::isalnum(static_cast<unsigned char>(c)) != 0 || std::string_view("/._-").contains(c);
    name += plain ? std::string(1, c) : "%" + Hex({&c, 1});
  }
  return name;
}

Result<MountTable> MountTable::Read() {
  return MountTable(PCACHE_TRY(ReadWholeFile("/proc/self/mountinfo", kGiB)));
}

MountTable::MountTable(std::string_view mountinfo) {
  for (const std::string_view line : Split(mountinfo, '\n')) {
    // ID PARENT MAJOR:MINOR ROOT DIRECTORY OPTIONS [TAG...] - TYPE DEVICE OPTIONS
    const auto fields = Split(line, ' ');
    const auto dash = std::ranges::find(fields, "-");
    if (dash - fields.begin() < 6 || fields.end() - dash < 3) continue;
    MountEntry entry{.directory = MountField(fields[4]),
                     .root = MountField(fields[3]),
                     .type = MountField(dash[1])};
    if (entry.type == "fuse.pcache" && dash[2].starts_with(kDevicePrefix)) {
      entry.state = Unescape(dash[2].substr(kDevicePrefix.size()), '%', 2, 16);
    }
    entries_.push_back(std::move(entry));
  }
}

Result<std::string> MountTable::Resolve(std::string_view path, bool follow) const {
  if (path.empty()) return Fail(Code::kInvalid, "a path cannot be empty");
  std::error_code error;
  std::string resolved = path.starts_with('/') ? "/" : std::filesystem::current_path(error);
  if (error) return FailErrno(error.value(), "cannot tell the current directory");

  std::vector<std::string> pending;
  PushNames(path, pending);
  for (int links = 0; !pending.empty();) {
    const std::string name = std::move(pending.back());
    pending.pop_back();
    if (name == "..") resolved = std::string(ParentPath(resolved));
    if (name == "." || name == "..") continue;

    std::string next = ChildPath(resolved, name);
    std::string target;
    if ((follow || !pending.empty()) && !Holding(next).is_pcache()) {
      target = std::filesystem::read_symlink(next, error);
    }
    if (target.empty()) {
      resolved = std::move(next);
      continue;
    }
    if (++links > kMaxLinksFollowed) return FailErrno(ELOOP, path);
    if (target.starts_with('/')) resolved = "/";
    PushNames(target, pending);
  }
  return resolved;
}

const MountEntry& MountTable::Holding(std::string_view path) const {
  static const MountEntry kBlank;
  const MountEntry* deepest = &kBlank;
  for (const MountEntry& entry : entries_) {
    if (entry.directory.size() >= deepest->directory.size() && IsAtOrUnder(path, entry.directory)) {
      deepest = &entry;
    }
  }
  return *deepest;
}

std::vector<MountEntry> MountTable::PCaches() const {
  std::vector<MountEntry> found;
  for (const MountEntry& entry : entries_) {
    if (!entry.is_pcache()) continue;
    const auto same = std::ranges::find(found, entry.state, &MountEntry::state);
    if (same == found.end()) {
      found.push_back(entry);
    } else if (entry.root.size() < same->root.size()) {
      *same = entry;
    }
  }
  return found;
}

}  // namespace pcache::connect
