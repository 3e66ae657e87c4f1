#include <fmt/ranges.h>

#include <algorithm>
#include <cstdio>
#include <map>
#include <set>

#include "cli/command_line.h"
#include "cli/commands/commands.h"
#include "cli/output.h"

namespace pcache::cli {
namespace {

std::string Roff(std::string_view text) {
  std::string escaped = "\\&";  // So that no line starts with a request.
  for (const char c : text) escaped += c == '-' ? "\\-" : std::string(1, c);
  return escaped;
}

std::string LongForm(const Flag& flag) { return fmt::format("--{}", flag.name); }

Status RunManual(const Arguments& /*arguments*/) {
  std::string page = fmt::format(R"(.TH PCACHE 1 "" "pcache {}"
.SH NAME
pcache \- a bucket as a file system, at the speed of local disks
.SH SYNOPSIS
.B pcache
.I COMMAND
[\fIOPTIONS\fR] [\fIOPERANDS\fR]
.SH DESCRIPTION
Every command takes \fB\-\-help\fR and \fB\-\-config\fR \fIFILE\fR.
The exit status is 0 on success, 1 on failure and 2 on misuse.
The full manual is in \fIshare/doc/pcache\fR, under the prefix that PCache is installed in.
.SH COMMANDS
)",
                                 Version());
  for (const Command& command : AllCommands()) {
    page += fmt::format(".SS {}\n{}.\n",
                        Roff(fmt::format("pcache {} {}", command.name, command.operands)),
                        Roff(command.summary));
    for (const Flag& flag : command.flags) {
      page += fmt::format(".TP\n\\fB{}\\fR \\fI{}\\fR\n{}\n", Roff(LongForm(flag)), flag.value_name,
                          Roff(flag.help));
    }
  }
  std::ignore = std::fputs(page.c_str(), stdout);
  return {};
}

std::string BashCompletion() {
  std::map<std::string_view, std::set<std::string_view>> verbs;  // By group.
  std::string flag_cases;
  for (const Command& command : AllCommands()) {
    verbs[""].insert(command.group());
    if (command.name != command.group())
      verbs[command.group()].insert(command.name.substr(command.group().size() + 1));
    std::vector<std::string> flags = {"--help", "--config"};
    std::ranges::transform(command.flags, std::back_inserter(flags), LongForm);
    flag_cases += fmt::format("    '{} '*) words='{}' ;;\n", command.name, fmt::join(flags, " "));
  }
  std::string verb_cases;
  for (const auto& [group, words] : verbs)
    verb_cases += fmt::format("    '{}') words='{}' ;;\n", group, fmt::join(words, " "));
  return fmt::format(R"(_pcache() {{
  local word=${{COMP_WORDS[COMP_CWORD]}} before=${{COMP_WORDS[*]:1:COMP_CWORD-1}} words=
  case $before in
{}  esac
  [[ $word == -* ]] && case "$before " in
{}  esac
  COMPREPLY=($(compgen -W "$words" -- "$word"))
}}
complete -o default -F _pcache pcache
)",
                     verb_cases, flag_cases);
}

Status RunCompletion(const Arguments& arguments) {
  const std::string& shell = arguments.operands.front();
  if (shell != "bash" && shell != "zsh")
    return Fail(Code::kInvalid, "'{}' is neither bash nor zsh", shell);
  if (shell == "zsh") PrintLine("autoload -U +X bashcompinit && bashcompinit");
  std::ignore = std::fputs(BashCompletion().c_str(), stdout);
  return {};
}

}  // namespace

Command ManualCommand() {
  return {.name = "manual", .summary = "Print the man page, for 'man -l -'", .run = RunManual};
}

Command CompletionCommand() {
  return {.name = "completion",
          .summary = "Print what has bash or zsh complete commands and flags",
          .operands = "SHELL",
          .min_operands = 1,
          .max_operands = 1,
          .run = RunCompletion};
}

}  // namespace pcache::cli
