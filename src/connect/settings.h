#pragma once

#include <string>
#include <string_view>

#include "base/result.h"
#include "rpc/rdma/choice.h"

namespace pcache::connect {

struct Setting {
  std::string value;   // Empty if it was not given.
  std::string source;  // The flag, option, variable or line that it came from, for messages.
  bool typed = false;  // Given for this very use, rather than by a variable or a file.

  // The error for a value that cannot be used.
  [[nodiscard]] std::unexpected<Error> Refuse(std::string_view why) const {
    return Fail(Code::kInvalid, "{} is '{}': {}", source, value, why);
  }
};

// What a user said about which PCache to reach, and as whom.
struct Settings {
  Setting cluster;
  Setting secret_file;
  Setting key_file;
  Setting rdma;
  bool tls = false;

  [[nodiscard]] Result<rpc::FabricChoice> ChooseFabric() const {
    auto choice = rpc::ParseFabricChoice(rdma.value.empty() ? "auto" : rdma.value);
    if (!choice) return rdma.Refuse(choice.error().message);
    return choice;
  }
};

}  // namespace pcache::connect
