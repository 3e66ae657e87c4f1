#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "base/result.h"

namespace pcache::store::etcd {

inline constexpr size_t kMaxUrlPrefixBytes = 100;

// etcd://HOST[:PORT][,HOST[:PORT]...][/PREFIX]
struct Url {
  std::vector<std::string> endpoints;  // HOST:PORT, sorted and distinct. Never empty.
  std::string prefix;                  // No slash at either end, and no colon. Never empty.

  [[nodiscard]] std::string Canonical() const;
};

// Fails with kInvalid, naming what is wrong.
[[nodiscard]] Result<Url> ParseUrl(std::string_view text);

}  // namespace pcache::store::etcd
