#include "cli/connection.h"

namespace pcache::cli {

std::vector<Flag> CredentialFlags() {
  return {
      kSecretFileFlag,
      {"key-file", Flag::Kind::kPath, "FILE", "Holds a key from 'key add' (else PCACHE_KEY)", true},
      {"tls", Flag::Kind::kSwitch, "", "Refuse a cluster that does not use TLS", true},
      kRdmaFlag,
  };
}

connect::Settings ConnectionSettings(const Arguments& arguments) {
  const auto setting = [&](std::string_view flag) -> connect::Setting {
    const auto found = arguments.settings.find(flag);
    if (found == arguments.settings.end()) return {};
    return {found->second.values.back(), found->second.source, found->second.typed};
  };
  return {.cluster = setting("cluster"),
          .secret_file = setting("secret-file"),
          .key_file = setting("key-file"),
          .rdma = setting("rdma"),
          .tls = arguments.IsOn("tls")};
}

}  // namespace pcache::cli
