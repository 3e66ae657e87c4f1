#pragma once

#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "base/cancel.h"
#include "cli/command.h"
#include "cli/mount_table.h"
#include "client/client.h"

namespace pcache::cli {

// A command's connection to one PCache on this machine. While it lives, SIGINT and SIGTERM cancel
// the thread that opened it (see CancelScope), so that the command can tidy up.
class Session {
 public:
  // Finds the PCache from the first of `operands` that is inside a mount, else from --cluster or
  // the current directory, else takes the only one running.
  [[nodiscard]] static Result<std::unique_ptr<Session>> Open(const Arguments& arguments,
                                                             std::span<const std::string> operands);
  [[nodiscard]] static Result<std::unique_ptr<Session>> Open(MountTable table, MountEntry mount);

  [[nodiscard]] client::Client& client() const { return *client_; }
  // Serves the methods of master, worker and daemon alike.
  [[nodiscard]] rpc::Channel& daemon() const { return *channel_; }
  [[nodiscard]] const MountEntry& mount() const { return mount_; }
  [[nodiscard]] const MountTable& table() const { return table_; }

  // The path in the namespace ("/a/b") that an operand names, or nothing if it is outside this
  // PCache. A final symbolic link that leads into the mount is followed only if `follow`.
  [[nodiscard]] Result<std::optional<std::string>> Locate(std::string_view operand,
                                                          bool follow = true) const;
  // The same, for an operand that has to be inside.
  [[nodiscard]] Result<std::string> PathOf(std::string_view operand, bool follow = true) const;
  // `operands`, or with none the current directory if it is inside, or else the root.
  [[nodiscard]] std::vector<std::string> OrHere(const std::vector<std::string>& operands) const;
  // A path in the namespace as the user knows it: under the mount's directory.
  [[nodiscard]] std::string Display(std::string_view path) const;

 private:
  Session(MountTable table, MountEntry mount);

  MountTable table_;
  MountEntry mount_;
  std::shared_ptr<rpc::Channel> channel_;
  std::unique_ptr<client::Client> client_;
  CancelScope interrupts_;  // Last, so that the client can still close its lease.
};

// Where a path in the namespace appears under `mount`, or its pcache:/// form if it does not.
[[nodiscard]] std::string DisplayPath(const MountEntry& mount, std::string_view path);

}  // namespace pcache::cli
