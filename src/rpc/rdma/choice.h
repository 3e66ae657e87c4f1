#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "base/result.h"

namespace pcache::rpc {

// Which devices a user wants payloads to go through.
struct FabricChoice {
  std::string provider;              // libfabric's. None is TCP alone.
  std::vector<std::string> devices;  // None is all of them.
  bool automatic = false;            // Finding none is then nothing to warn of.

  // Whether it is worth loading libfabric, and setting memory aside.
  [[nodiscard]] bool MayFindDevices() const;
};

// "auto", "off" or PROVIDER[:DEVICE,...]. Fails with kInvalid.
[[nodiscard]] Result<FabricChoice> ParseFabricChoice(std::string_view text);

}  // namespace pcache::rpc
