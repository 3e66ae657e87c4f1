#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "base/result.h"

// The few things that commands do with ordinary local files.
namespace pcache::cli {

// Fails with kTooLarge past `max_bytes`. Pipes are fine.
[[nodiscard]] Result<std::string> ReadWholeFile(const std::string& path, uint64_t max_bytes);
[[nodiscard]] Result<std::string> ReadToEnd(int fd, std::string_view name, uint64_t max_bytes);

[[nodiscard]] Status WriteFully(int fd, std::string_view bytes, std::string_view name);

// Atomic, and survives a power failure. Goes by way of PATH.new.
[[nodiscard]] Status ReplaceFile(const std::string& path, std::string_view bytes);

// Text as editors save it, as UTF-8: drops a byte order mark, and converts UTF-16 that has one.
[[nodiscard]] Result<std::string> DecodeText(std::string bytes);

// The value of an environment variable, or empty.
[[nodiscard]] std::string Variable(const std::string& name);

// Replaces a leading "~/", which no shell has seen when it comes from a file or after "=".
[[nodiscard]] std::string ExpandHome(const std::string& path);

}  // namespace pcache::cli
