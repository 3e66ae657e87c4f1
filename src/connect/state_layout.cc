#include "connect/state_layout.h"

#include <fcntl.h>

#include <algorithm>
#include <array>
#include <cctype>
#include <thread>

#include "base/bytes.h"
#include "base/environment.h"
#include "base/hash.h"
#include "base/slash_path.h"
#include "base/text.h"
#include "base/unique_fd.h"

namespace pcache::connect {
namespace {

// In the order of StateKind.
constexpr auto kStateFormats = std::to_array<StateFormat>({
    {"pcache state 1", "a one-node PCache"},
    {"pcache mount 1", "a mount of a cluster"},
    {"pcache server 1", "a cluster's server"},
});

}  // namespace

const StateFormat& FormatOf(StateKind kind) { return kStateFormats.at(static_cast<size_t>(kind)); }

std::optional<StateKind> KindOfState(std::string_view state) {
  const std::string text = ReadWholeFile(ChildPath(state, kFormatName), kMiB).value_or("");
  const auto* found = std::ranges::find(kStateFormats, Trim(text), &StateFormat::text);
  if (found == kStateFormats.end()) return std::nullopt;
  return static_cast<StateKind>(found - kStateFormats.begin());
}

std::string SocketPath(std::string_view state) { return ChildPath(state, "control.sock"); }
std::string SupervisorSocketPath(std::string_view state) {
  return ChildPath(state, "supervisor.sock");
}
std::string KeeperSocketPath(std::string_view state) { return ChildPath(state, "keeper.sock"); }
std::string LogPath(std::string_view state) { return ChildPath(state, "pcache.log"); }
std::string StorePath(std::string_view state) { return ChildPath(state, "store"); }
std::string DefaultCachePath(std::string_view state) { return ChildPath(state, "cache"); }
std::string SecretPath(std::string_view state) { return ChildPath(state, "secret"); }
std::string CommandSocketPath(std::string_view state) { return ChildPath(state, "commands.sock"); }

std::string StateHome() {
  const std::string base = Variable("XDG_STATE_HOME");
  return (base.starts_with('/') ? base : ExpandHome("~/.local/state")) + "/pcache";
}

std::string DefaultStatePath(std::string_view url, std::string_view endpoint) {
  while (endpoint.ends_with('/')) endpoint.remove_suffix(1);
  std::string label(LastName(url).substr(0, 24));
  std::ranges::replace_if(label, [](unsigned char c) { return std::isalnum(c) == 0; }, '_');
  return fmt::format("{}/{}-{:016x}", StateHome(), label, Hash64(url, Hash64(endpoint)));
}

std::optional<pid_t> DaemonOf(std::string_view state, Duration patience) {
  const UniqueFd file(open(ChildPath(state, kLockName).c_str(), O_RDONLY | O_CLOEXEC));
  for (const Instant deadline = Now() + patience;; std::this_thread::sleep_for(5ms)) {
    struct flock lock{.l_type = F_WRLCK, .l_whence = SEEK_SET};
    if (fcntl(file.get(), F_GETLK, &lock) != 0 || lock.l_type == F_UNLCK) return std::nullopt;
    if (Now() >= deadline) return lock.l_pid;
  }
}

}  // namespace pcache::connect
