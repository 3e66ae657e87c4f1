#pragma once

#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/clock.h"
#include "base/result.h"
#include "base/unique_fd.h"
#include "connect/state_layout.h"

namespace pcache::pb {
class NodeSettings;
}

namespace pcache::cli {

inline constexpr Duration kTimeToDie = 2s;

// One process's exclusive use of a state directory. If nothing was ever saved in it, destruction
// removes all that was made, so that a refused start leaves nothing behind.
class StateDirectory {
 public:
  // Creates `path` if need be. Refuses one that is in use, another user's, of another kind or a
  // later format, or full of something else. `path` must be resolved.
  [[nodiscard]] static Result<std::unique_ptr<StateDirectory>> Lock(const std::string& path,
                                                                    connect::StateKind kind);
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
  StateDirectory(std::string path, connect::StateKind kind) : path_(std::move(path)), kind_(kind) {}
  [[nodiscard]] Status MakeDirectories(const std::string& directory);
  [[nodiscard]] Status CheckUsable() const;
  [[nodiscard]] Status TakeLock();
  [[nodiscard]] Status CheckFormat();

  const std::string path_;
  const connect::StateKind kind_;
  UniqueFd lock_;
  bool unused_ = false;
  std::vector<std::string> found_;       // The directories that an unused one came with.
  std::vector<std::string> made_;        // Directories, parents first.
  std::vector<std::string> new_caches_;  // Those of them that only the worker writes in.
};

}  // namespace pcache::cli
