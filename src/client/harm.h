#pragma once

#include <string_view>
#include <vector>

#include "client/client.h"
#include "proto/master.pb.h"

namespace pcache::client {

// The conflicts and losses at or under `path`.
[[nodiscard]] Result<std::vector<pb::Incident>> HarmUnder(Client& client, std::string_view path);

}  // namespace pcache::client
