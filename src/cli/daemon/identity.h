#pragma once

#include <string>
#include <vector>

#include "base/ids.h"
#include "base/result.h"

// Who a server is, and where others find it.
namespace pcache::cli {

// The file `identity` of a server's state directory.
struct Identity {
  WorkerId id = 0;
  std::string cluster;  // Empty until it has first joined one.
};

// Fails with kNotFound if no server has run there.
[[nodiscard]] Result<Identity> LoadIdentity(const std::string& state);
// Whole or not at all, and durably.
[[nodiscard]] Status SaveIdentity(const std::string& state, const Identity& identity);

// `advertise`, with a port of 0 taken from the listeners; or else the listening addresses, with a
// wildcard replaced by this machine's own.
[[nodiscard]] Result<std::vector<std::string>> AdvertisedAddresses(
    const std::vector<std::string>& listening, const std::vector<std::string>& advertise);

[[nodiscard]] bool IsLoopback(std::string_view address);

}  // namespace pcache::cli
