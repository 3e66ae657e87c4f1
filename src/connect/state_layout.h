#pragma once

#include <sys/types.h>

#include <optional>
#include <string>
#include <string_view>

#include "base/clock.h"

// What a node keeps between runs, as others see it. docs/configuration.md has the layout.
namespace pcache::connect {

inline constexpr std::string_view kFormatName = "format";
inline constexpr std::string_view kLockName = "lock";

// Each kind of process refuses the state directories of the others.
enum class StateKind : uint8_t { kOneNode, kClusterMount, kServer };

struct StateFormat {
  std::string_view text;   // Of the file kFormatName.
  std::string_view owner;  // For messages.
};
[[nodiscard]] const StateFormat& FormatOf(StateKind kind);

// Nothing if `state` is not a state directory that this version and this user can read.
[[nodiscard]] std::optional<StateKind> KindOfState(std::string_view state);

[[nodiscard]] std::string SocketPath(std::string_view state);
[[nodiscard]] std::string SupervisorSocketPath(std::string_view state);
[[nodiscard]] std::string KeeperSocketPath(std::string_view state);
[[nodiscard]] std::string LogPath(std::string_view state);
[[nodiscard]] std::string StorePath(std::string_view state);
[[nodiscard]] std::string DefaultCachePath(std::string_view state);
// A server's.
[[nodiscard]] std::string SecretPath(std::string_view state);
[[nodiscard]] std::string CommandSocketPath(std::string_view state);

// Where this user's state directories are by default.
[[nodiscard]] std::string StateHome();
// The same directory each time for this user, origin and endpoint.
[[nodiscard]] std::string DefaultStatePath(std::string_view url, std::string_view endpoint);

// The process that holds `state`, if one still does after `patience`, which lets a killed one
// finish dying. Its id is 0 if it is in another namespace. The holder itself must not ask.
[[nodiscard]] std::optional<pid_t> DaemonOf(std::string_view state, Duration patience = {});

}  // namespace pcache::connect
