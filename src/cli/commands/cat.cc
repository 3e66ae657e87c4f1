#include <unistd.h>

#include "base/local_files.h"
#include "cli/commands/commands.h"
#include "cli/output.h"
#include "cli/session.h"

namespace pcache::cli {
namespace {

Status CatFile(const Session& session, std::string_view operand) {
  client::Client& client = session.client();
  const client::Node node =
      PCACHE_TRY(client.Resolve(PCACHE_TRY(session.PathOf(operand)), /*follow=*/true));
  if (!node.is_file()) {
    return Fail(Code::kIsDirectory, "is {}",
                node.is_directory() ? "a directory" : "a special file");
  }
  const auto file = PCACHE_TRY(client.Open(node.ref, client::Access::kRead));
  std::string buffer(kMiB, '\0');
  for (uint64_t offset = 0; !Cancelled();) {
    const size_t count = PCACHE_TRY(file->Read(offset, AsBuffer(buffer)));
    PCACHE_TRY(WriteFully(STDOUT_FILENO, {buffer.data(), count}, "standard output"));
    if (count < buffer.size()) return {};
    offset += count;
  }
  return Fail(Code::kInterrupted, "interrupted");
}

Status RunCat(const Arguments& arguments) {
  const auto session = PCACHE_TRY(Session::Open(arguments, arguments.operands));
  Failures failures;
  for (const std::string& operand : arguments.operands) {
    failures.Note(operand, CatFile(*session, operand));
  }
  return failures.Outcome();
}

}  // namespace

Command CatCommand() {
  return {.name = "cat",
          .summary = "Write files to standard output",
          .operands = "PATH...",
          .min_operands = 1,
          .max_operands = Command::kAny,
          .flags = {kClusterFlag},
          .run = RunCat};
}

}  // namespace pcache::cli
