#pragma once

#include <set>
#include <string>
#include <string_view>

#include "client/client.h"
#include "dataset/entries.h"

namespace pcache::client {

// The mode and owners of a directory that this process's user owns and anyone may enter.
[[nodiscard]] dataset::Traits OpenToAll();

// Those of a directory that admits only users who could now make their way from the client's root
// into all of `sources`. Where one mode cannot say that, it admits fewer: at the least, this
// process's user. `root` is that root's path in the namespace, as the sources are.
[[nodiscard]] Result<dataset::Traits> AudienceOf(Client& client, std::string_view root,
                                                 const std::set<std::string>& sources);

[[nodiscard]] bool AdmitsEveryone(uint32_t mode);

}  // namespace pcache::client
