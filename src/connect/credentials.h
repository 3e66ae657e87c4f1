#pragma once

#include <optional>
#include <string>

#include "connect/settings.h"
#include "rpc/credential.h"

// Finding the secret or the key that a user gave. No message shows one.
namespace pcache::connect {

// From --secret-file or PCACHE_SECRET; empty if neither is given.
[[nodiscard]] Result<std::string> GivenSecret(const Settings& settings);
[[nodiscard]] Result<std::string> ReadSecretFile(const std::string& path);
// A key or the secret. A flag beats a variable, which beats the file; after that a key wins.
[[nodiscard]] Result<std::optional<rpc::Credential>> GivenCredential(const Settings& settings);
// As `key add` prints it.
[[nodiscard]] std::string FormatKey(const rpc::Credential& key);
// That, or its JSON.
[[nodiscard]] std::optional<rpc::Credential> ParseKey(std::string_view text);

}  // namespace pcache::connect
