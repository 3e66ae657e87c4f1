#pragma once

#include <sys/types.h>

#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/clock.h"
#include "base/result.h"
#include "base/unique_fd.h"

namespace pcache::pb {
class NodeSettings;
}

// What a node keeps between runs. docs/configuration.md has the layout.
namespace pcache::cli {

// Each kind of process refuses the state directories of the others.
enum class StateKind : uint8_t { kOneNode, kClusterMount, kServer };

// Nothing if `state` is not a state directory that this version and this user can read.
[[nodiscard]] std::optional<StateKind> KindOfState(std::string_view state);

[[nodiscard]] std::string SocketPath(std::string_view state);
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

inline constexpr Duration kTimeToDie = 2s;

// One process's exclusive use of a state directory. If nothing was ever saved in it, destruction
// removes all that was made, so that a refused start leaves nothing behind.
class StateDirectory {
 public:
  // Creates `path` if need be. Refuses one that is in use, another user's, of another kind or a
  // later format, or full of something else. `path` must be resolved.
  [[nodiscard]] static Result<std::unique_ptr<StateDirectory>> Lock(const std::string& path,
                                                                    StateKind kind);
  ~StateDirectory();
  StateDirectory(const StateDirectory&) = delete;
  StateDirectory& operator=(const StateDirectory&) = delete;

  [[nodiscard]] const std::string& path() const { return path_; }

  // The settings of the last run, or nothing if there has been none.
  [[nodiscard]] Result<std::optional<pb::NodeSettings>> Load() const;
  [[nodiscard]] Status Save(const pb::NodeSettings& settings);

  // Creates a cache directory if need be. Refuses one that holds another node's unpersisted writes.
  [[nodiscard]] Status PrepareCache(const std::string& directory);
  // Marks a cache directory as this node's, once its worker has it.
  [[nodiscard]] Status ClaimCache(const std::string& directory) const;

 private:
  StateDirectory(std::string path, StateKind kind) : path_(std::move(path)), kind_(kind) {}
  [[nodiscard]] Status MakeDirectories(const std::string& directory);
  [[nodiscard]] Status CheckUsable() const;
  [[nodiscard]] Status TakeLock();
  [[nodiscard]] Status CheckFormat();

  const std::string path_;
  const StateKind kind_;
  UniqueFd lock_;
  bool unused_ = false;
  std::vector<std::string> found_;       // The directories that an unused one came with.
  std::vector<std::string> made_;        // Directories, parents first.
  std::vector<std::string> new_caches_;  // Those of them that only the worker writes in.
};

}  // namespace pcache::cli
