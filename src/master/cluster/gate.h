#pragma once

#include "master/cluster/link_table.h"

namespace pcache::master {

// Serves one call on a link for the holder of a key: checks that all it names is within the key's
// path, leaves out of the reply whatever is not, and adds the grants that workers will ask for.
// A method that the gate does not know is refused.
[[nodiscard]] Status ServeKey(ServedLink& served, const pb::Key& key, std::string_view secret,
                              uint32_t method, const rpc::Message& request, rpc::Message& reply);

}  // namespace pcache::master
