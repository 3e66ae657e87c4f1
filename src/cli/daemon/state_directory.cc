#include "cli/daemon/state_directory.h"

#include <fcntl.h>
#include <sys/stat.h>

#include <algorithm>
#include <array>
#include <filesystem>
#include <ranges>

#include "base/bytes.h"
#include "base/local_files.h"
#include "base/slash_path.h"
#include "base/text.h"
#include "proto/daemon.pb.h"

namespace pcache::cli {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kSettingsName = "settings";
constexpr std::string_view kCacheOwnerName = "pcache-state";

Result<std::optional<pb::NodeSettings>> ReadSettings(std::string_view state) {
  const std::string path = ChildPath(state, kSettingsName);
  const auto bytes = ReadWholeFile(path, kMiB);
  if (Is(bytes, Code::kNotFound)) return std::nullopt;
  pb::NodeSettings settings;
  if (settings.ParseFromString(PCACHE_TRY(bytes)) && settings.memory_bytes() > 0) return settings;
  return Fail(Code::kCorrupt, "{} is damaged; remove it, and start with the same flags as before",
              path);
}

bool Exists(const std::string& path) { return access(path.c_str(), F_OK) == 0; }

std::vector<std::string> PathsIn(const std::string& directory) {
  std::vector<std::string> paths;
  std::error_code error;
  for (const auto& entry : fs::directory_iterator(directory, error)) paths.push_back(entry.path());
  return paths;
}

}  // namespace

Result<std::unique_ptr<StateDirectory>> StateDirectory::Lock(const std::string& path,
                                                             connect::StateKind kind) {
  std::unique_ptr<StateDirectory> state(new StateDirectory(path, kind));
  if (const Status made = state->MakeDirectories(path); !made) {
    return Fail(made.error().code, "{}; choose a state directory with --state",
                made.error().message);
  }
  PCACHE_TRY(state->CheckUsable());
  PCACHE_TRY(state->TakeLock());
  PCACHE_TRY(state->CheckFormat());
  if (chmod(path.c_str(), 0700) != 0) return FailErrno(errno, "cannot protect " + path);
  return state;
}

StateDirectory::~StateDirectory() {
  std::error_code ignored;
  if (unused_) {
    for (const std::string& path : PathsIn(path_)) {
      if (std::ranges::count(found_, path) == 0) fs::remove_all(path, ignored);
    }
  }
  for (const std::string& path : new_caches_) fs::remove_all(path, ignored);
  for (const std::string& path : std::views::reverse(made_)) rmdir(path.c_str());
}

Status StateDirectory::MakeDirectories(const std::string& directory) {
  std::string path = "/";
  for (const std::string_view name : Split(directory, '/')) {
    path = ChildPath(path, name);
    if (mkdir(path.c_str(), 0700) == 0) {
      made_.push_back(path);
    } else if (const int error = errno; !Exists(path)) {
      return FailErrno(error, "cannot create " + path);
    }
  }
  return {};
}

Status StateDirectory::CheckUsable() const {
  struct stat status{};
  if (stat(path_.c_str(), &status) != 0) return FailErrno(errno, "state directory " + path_);
  if (!S_ISDIR(status.st_mode)) {
    return Fail(Code::kNotDirectory, "{} is not a directory; choose another --state", path_);
  }
  if (status.st_uid != geteuid()) {
    return Fail(Code::kDenied, "state directory {} belongs to user {}; choose another --state",
                path_, status.st_uid);
  }
  if (const auto kind = connect::KindOfState(path_); kind && kind != kind_) {
    return Fail(Code::kInvalid, "state directory {} belongs to {}; give {} a --state of its own{}",
                path_, connect::FormatOf(*kind).owner, connect::FormatOf(kind_).owner,
                kind == connect::StateKind::kServer && kind_ == connect::StateKind::kClusterMount
                    ? ", and name this one with --worker"
                    : "");
  }
  if (Exists(ChildPath(path_, connect::kFormatName))) return {};

  // What a first start makes before it has written the format, and what a new disk comes with.
  static constexpr auto kHarmless =
      std::to_array({connect::kLockName, {"format.new"}, {"lost+found"}});
  std::error_code error;
  for (const fs::directory_entry& entry : fs::directory_iterator(path_, error)) {
    const std::string name = entry.path().filename();
    if (std::ranges::count(kHarmless, name) > 0) continue;
    if (entry.is_directory(error) && fs::is_empty(entry, error)) continue;
    return Fail(Code::kNotEmpty,
                "{} holds {} and is not a PCache state directory; give --state a new or empty one",
                path_, name);
  }
  return {};
}

Status StateDirectory::TakeLock() {
  const std::string path = ChildPath(path_, connect::kLockName);
  std::optional<pid_t> holder = connect::DaemonOf(path_, kTimeToDie);
  if (!holder) {
    lock_.Reset(open(path.c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0600));
    if (!lock_) return FailErrno(errno, "cannot open " + path);
    // A record lock, because the kernel can then say who holds it.
    struct flock lock{.l_type = F_WRLCK, .l_whence = SEEK_SET};
    if (fcntl(lock_.get(), F_SETLK, &lock) == 0) return {};
    if (errno != EAGAIN && errno != EACCES) return FailErrno(errno, "cannot lock " + path);
    holder = connect::DaemonOf(path_);
  }
  const bool server = kind_ == connect::StateKind::kServer;
  return Fail(Code::kWouldBlock,
              "state directory {} is in use by another {} (pid {}); stop that one{}, or choose "
              "another --state",
              path_, server ? "server" : "daemon", holder.value_or(0),
              server ? "" : " with 'pcache umount'");
}

Status StateDirectory::CheckFormat() {
  const std::string path = ChildPath(path_, connect::kFormatName);
  const std::string_view ours = connect::FormatOf(kind_).text;
  const auto format = ReadWholeFile(path, kMiB);
  if (Is(format, Code::kNotFound)) {
    unused_ = true;
    found_ = PathsIn(path_);
    std::erase(found_, ChildPath(path_, connect::kLockName));
    return ReplaceFile(path, fmt::format("{}\n", ours));
  }
  const std::string text = PCACHE_TRY(format);
  if (Trim(text) == ours) return {};
  return Fail(
      Code::kUnsupported,
      "state directory {} has the format '{}', and this version reads '{}'; use the version "
      "that made it, or another --state",
      path_, Trim(text).substr(0, 40), ours);
}

Result<std::optional<pb::NodeSettings>> StateDirectory::Load() const { return ReadSettings(path_); }

Status StateDirectory::Save(const pb::NodeSettings& settings) {
  unused_ = false;
  made_.clear();
  new_caches_.clear();
  return ReplaceFile(ChildPath(path_, kSettingsName), settings.SerializeAsString());
}

Status StateDirectory::PrepareCache(const std::string& directory) {
  if (!Exists(directory)) {
    PCACHE_TRY(MakeDirectories(directory));
    if (!made_.empty() && made_.back() == directory) new_caches_.push_back(directory);
    return {};
  }
  const auto owner = ReadWholeFile(ChildPath(directory, kCacheOwnerName), kMiB);
  if (!owner || *owner == path_) return {};
  const pb::NodeSettings theirs =
      ReadSettings(*owner).value_or(std::nullopt).value_or(pb::NodeSettings());
  if (theirs.drained() || std::ranges::count(theirs.cache_directories(), directory) == 0) return {};
  return Fail(
      Code::kWouldBlock,
      "cache directory {} is in use by the PCache with the state directory {}, and may hold "
      "its unpersisted writes; choose another --cache-dir",
      directory, *owner);
}

Status StateDirectory::ClaimCache(const std::string& directory) const {
  const std::string path = ChildPath(directory, kCacheOwnerName);
  if (ReadWholeFile(path, kMiB).value_or("") == path_) return {};
  return ReplaceFile(path, path_);
}

}  // namespace pcache::cli
