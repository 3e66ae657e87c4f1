#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "base/result.h"

// What a process learns from its surroundings: small files, variables and names.
namespace pcache {

// Fails with kTooLarge past `max_bytes`. Pipes are fine.
[[nodiscard]] Result<std::string> ReadWholeFile(const std::string& path, uint64_t max_bytes);
[[nodiscard]] Result<std::string> ReadToEnd(int fd, std::string_view name, uint64_t max_bytes);

// Text as editors save it, as UTF-8: drops a byte order mark, and converts UTF-16 that has one.
[[nodiscard]] Result<std::string> DecodeText(std::string bytes);

// The value of an environment variable, or empty.
[[nodiscard]] std::string Variable(const std::string& name);

// "true", "no", "1", "Off" and the like. Fails with kInvalid.
[[nodiscard]] Result<bool> ParseSwitch(std::string_view text);

// Replaces a leading "~/", which no shell has seen when it comes from a file or after "=".
[[nodiscard]] std::string ExpandHome(const std::string& path);

[[nodiscard]] std::string ThisHostName();

}  // namespace pcache
