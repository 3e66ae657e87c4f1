#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "cli/command.h"

namespace pcache::cli {

struct Invocation {
  const Command* command = nullptr;  // None if only help or the version was asked for.
  Arguments arguments;
  std::string help;
};

// Parses the words after the program's name, and applies the configuration. Fails with kInvalid.
[[nodiscard]] Result<Invocation> ParseCommandLine(std::span<const Command> commands,
                                                  std::vector<std::string> words);

// Parses, runs and reports. Returns the exit status: 0, 1 on failure, 2 on misuse.
[[nodiscard]] int RunCommandLine(std::span<const Command> commands, std::vector<std::string> words);

[[nodiscard]] std::string_view Version();

}  // namespace pcache::cli
