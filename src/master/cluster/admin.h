#pragma once

#include "master/cluster/link_table.h"

// What administrators do to links and keys. rpc/cluster_methods.h has the contracts.
namespace pcache::master {

[[nodiscard]] Result<pb::Link> AddLink(Registry& registry, LinkTable& links, const pb::Link& link);
[[nodiscard]] Result<pb::Link> SetLink(Registry& registry, LinkTable& links, const pb::Link& link);
[[nodiscard]] Status RemoveLink(Registry& registry, LinkTable& links,
                                const pb::RemoveLinkRequest& request);

[[nodiscard]] Result<pb::Key> AddKey(Registry& registry, pb::Key key, int64_t now_ns);
[[nodiscard]] Status RemoveKey(Registry& registry, const std::string& name, int64_t now_ns);

// "/" or "/a/b", with no empty, "." or ".." name.
[[nodiscard]] Status CheckClusterPath(std::string_view path);

}  // namespace pcache::master
