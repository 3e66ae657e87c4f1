#pragma once

#include <cstdint>
#include <optional>
#include <string>

namespace pcache::origin::aws {

// Never put these in a message or a log.
struct Credentials {
  std::string access_key;  // Empty for anonymous access.
  std::string secret_key;
  std::string session_token;
  std::optional<int64_t> expires_ns;
  // Where they came from, for errors: "the profile 'train'". Holds no secret.
  std::string source;

  [[nodiscard]] bool anonymous() const { return access_key.empty(); }
  [[nodiscard]] bool SameKeyAs(const Credentials& other) const {
    return access_key == other.access_key && secret_key == other.secret_key &&
           session_token == other.session_token;
  }
};

}  // namespace pcache::origin::aws
