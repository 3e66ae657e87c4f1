#include "cli/command_line.h"
#include "cli/commands/commands.h"

int main(int argc, char** argv) {
  return pcache::cli::RunCommandLine(pcache::cli::AllCommands(), {argv + 1, argv + argc});
}
