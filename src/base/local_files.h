#pragma once

#include <string>
#include <string_view>

#include "base/environment.h"
#include "base/result.h"

// Writing ordinary local files; base/environment.h reads them.
namespace pcache {

[[nodiscard]] Status WriteFully(int fd, std::string_view bytes, std::string_view name);

// Atomic, and survives a power failure. Goes by way of PATH.new.
[[nodiscard]] Status ReplaceFile(const std::string& path, std::string_view bytes);

}  // namespace pcache
