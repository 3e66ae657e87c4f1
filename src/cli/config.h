#pragma once

#include <span>
#include <string>

#include "cli/command.h"

namespace pcache::cli {

// "cache-dir" is PCACHE_CACHE_DIR.
[[nodiscard]] std::string VariableName(const Flag& flag);

// Completes `arguments`, which hold the command line, from the environment and then from the file
// that --config or PCACHE_CONFIG names. The whole file is checked against `commands`, so that a
// misspelt key never passes unnoticed. Fails with kInvalid.
[[nodiscard]] Status ApplyConfiguration(const Command& command, std::span<const Command> commands,
                                        Arguments& arguments);

}  // namespace pcache::cli
