#include "base/text.h"
#include "cli/commands/commands.h"
#include "cli/copy/tree.h"
#include "cli/json.h"
#include "cli/output.h"
#include "cli/progress.h"
#include "cli/session.h"
#include "cli/units.h"

namespace pcache::cli {
namespace {

Status RemoveOperand(const Session& session, const Arguments& arguments, std::string_view operand,
                     const std::function<void(const Tree::Entry&)>& removed) {
  const std::string path = PCACHE_TRY(session.PathOf(operand, /*follow=*/false));
  const auto names = Split(operand, '/');
  // Each of these is too easily the result of an empty variable or a slip.
  if (session.IsRoot(path) || names.empty() || names.back() == "." || names.back() == "..") {
    return Fail(Code::kNotPermitted,
                "will not remove the root of a mount or a link, '.' or '..'; name what is in it");
  }
  const auto tree = PCacheTree(session);
  const auto found = tree->Stat(path, /*follow=*/false);
  if (Is(found, Code::kNotFound) && arguments.IsOn("force")) return {};
  const Tree::Entry entry = PCACHE_TRY(found);
  if (S_ISDIR(entry.mode) && !arguments.IsOn("recursive")) {
    return Fail(Code::kIsDirectory, "is a directory; add -r to remove it");
  }
  return RemoveTree(*tree, entry, arguments.IsOn("dry-run"), removed);
}

Status RunRm(const Arguments& arguments) {
  const auto session = PCACHE_TRY(Session::Open(arguments, arguments.operands));
  const bool dry_run = arguments.IsOn("dry-run");
  const bool json = arguments.IsOn("json");
  uint64_t files = 0;
  uint64_t directories = 0;
  uint64_t bytes = 0;
  Progress progress;
  const auto removed = [&](const Tree::Entry& entry) {
    ++(S_ISDIR(entry.mode) ? directories : files);
    if (S_ISREG(entry.mode)) bytes += entry.size;
    if (dry_run && !json) PrintLine(session->Display(entry.path));
    if (!dry_run) progress.Update("removed " + Count(files, "file"), bytes, 0);
  };

  Failures failures;
  for (const std::string& operand : arguments.operands) {
    failures.Note(operand, RemoveOperand(*session, arguments, operand, removed));
  }
  if (json) {
    PrintLine(Json::Object()
                  .Set("files", files)
                  .Set("directories", directories)
                  .Set("bytes", bytes)
                  .Set("dry_run", dry_run)
                  .Render());
  } else if (files + directories > 0) {
    Print("{} {} ({}) and {}", dry_run ? "Would remove" : "Removed", Count(files, "file"),
          FormatSize(bytes), Count(directories, "directory"));
  }
  return failures.Outcome();
}

}  // namespace

Command RmCommand() {
  return {.name = "rm",
          .summary = "Remove files, from the origin too",
          .operands = "PATH...",
          .min_operands = 1,
          .max_operands = Command::kAny,
          .flags = {{.name = "recursive", .help = "Remove directories too", .letter = 'r'},
                    {.name = "force", .help = "Pass over what does not exist", .letter = 'f'},
                    {.name = "dry-run", .help = "Only say what would be removed"},
                    kJsonFlag,
                    kClusterFlag},
          .run = RunRm};
}

}  // namespace pcache::cli
