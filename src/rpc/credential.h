#pragma once

#include <string>
#include <string_view>

namespace pcache::rpc {

// What a process proves about itself when it connects. The secret never crosses the wire.
struct Credential {
  std::string access_key;  // Empty if `secret` is the cluster's own.
  std::string secret;
};

// HMAC-SHA256 of a purpose and its data, so that one secret can serve several purposes.
[[nodiscard]] std::string Sign(std::string_view secret, std::string_view purpose,
                               std::string_view data);

// Takes the same time wherever they differ.
[[nodiscard]] bool SecretsEqual(std::string_view a, std::string_view b);

// Printable and unguessable.
[[nodiscard]] std::string NewSecret();
[[nodiscard]] std::string NewAccessKey();

// Every server can derive a key's secret, so none is stored or sent.
[[nodiscard]] std::string SecretOfKey(std::string_view cluster_secret, std::string_view access_key);

}  // namespace pcache::rpc
