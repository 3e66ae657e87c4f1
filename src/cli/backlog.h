#pragma once

#include <functional>
#include <string_view>
#include <vector>

#include "cli/json.h"
#include "client/client.h"
#include "connect/mount_table.h"
#include "proto/master.pb.h"

// Waiting for the origin to catch up, and telling the user what it still lacks.
namespace pcache::cli {

// When to give up on uploads that only fail.
struct Stuck {
  Duration time = Duration::max();
  std::function<bool()> untried = [] { return false; };  // Whether nobody can even try them.
};

// Hurries the changes made so far at or under `node`, and follows them until they are persisted or
// `deadline` passes, or they are stuck. Returns what is left. Shows
// progress, and why uploads fail.
[[nodiscard]] Result<pb::Backlog> AwaitPersisted(client::Client& client,
                                                 const connect::MountEntry& mount,
                                                 const client::NodeRef& node, bool sparse,
                                                 Instant deadline, const Stuck& stuck = {});

[[nodiscard]] inline bool IsEmpty(const pb::Backlog& backlog) {
  return backlog.operations() == 0 && backlog.withheld() == 0;
}

// "3 changes (1.0 GiB), 1 failing"
[[nodiscard]] std::string Summarise(const pb::Backlog& backlog);
// One line for each item that the backlog names.
[[nodiscard]] std::vector<std::string> Itemise(const pb::Backlog& backlog,
                                               const connect::MountEntry& mount);
[[nodiscard]] std::string Describe(const pb::Incident& incident, const connect::MountEntry& mount);

// Paths in JSON are those of the namespace.
[[nodiscard]] Json ToJson(const pb::Backlog& backlog);
[[nodiscard]] Json ToJson(const pb::Incident& incident);

}  // namespace pcache::cli
