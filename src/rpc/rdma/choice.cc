#include "rpc/rdma/choice.h"

#include <algorithm>
#include <filesystem>

#include "base/text.h"

namespace pcache::rpc {

bool FabricChoice::MayFindDevices() const {
  if (!automatic) return !provider.empty();
  std::error_code error;
  // A container that lacks this sees its host's devices in /sys, but cannot open them.
  return !std::filesystem::is_empty("/dev/infiniband", error) && !error;
}

Result<FabricChoice> ParseFabricChoice(std::string_view text) {
  if (text == "off") return FabricChoice();
  // Not EFA, which opens all registered memory to whoever has its key.
  if (text == "auto") return FabricChoice{.provider = "verbs", .automatic = true};
  const size_t colon = text.find(':');
  const std::string_view provider = text.substr(0, colon);
  FabricChoice choice{.provider = std::string(provider)};
  if (colon != text.npos) {
    for (const std::string_view device : Split(text.substr(colon + 1), ',')) {
      choice.devices.emplace_back(Trim(device));
    }
  }
  if ((provider != "verbs" && provider != "efa" && provider != "tcp") ||
      (colon != text.npos && choice.devices.empty()) ||
      std::ranges::any_of(choice.devices, &std::string::empty)) {
    return Fail(Code::kInvalid,
                "expected auto, off, verbs or efa; the last two may name devices, as in "
                "verbs:mlx5_0,mlx5_1");
  }
  return choice;
}

}  // namespace pcache::rpc
