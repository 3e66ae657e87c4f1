#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstdlib>
#include <filesystem>

#include "base/text.h"
#include "cli/commands/commands.h"
#include "cli/output.h"
#include "connect/mount_table.h"
#include "dataset/names.h"

namespace pcache::cli {
namespace {

constexpr std::string_view kPreloadName = "libpcache-preload.so";
// As a shell has them.
constexpr int kExitCannotExecute = 126;
constexpr int kExitNotFound = 127;

// A build tree, an installed tree and a wheel all have bin beside lib.
Result<std::filesystem::path> FindPreloadLibrary() {
  std::error_code error;
  const std::filesystem::path self = std::filesystem::read_symlink("/proc/self/exe", error);
  if (error) return FailErrno(error.value(), "cannot tell where pcache is installed");
  const std::filesystem::path usual =
      self.parent_path().parent_path() / "lib/pcache" / kPreloadName;
  for (const std::filesystem::path& library : {usual, self.parent_path() / kPreloadName}) {
    if (access(library.c_str(), R_OK) == 0) return library;
  }
  return Fail(Code::kNotFound, "cannot read {}; install it there, or beside {}", usual.string(),
              self.string());
}

// At the end, since some libraries, such as AddressSanitizer's, have to come first.
Status AppendToSearchList(const char* variable, const std::string& item) {
  const char* present = std::getenv(variable);
  std::string list = present == nullptr ? "" : present;
  if (std::ranges::count(Split(list, ':'), item) > 0) return {};
  list += list.empty() ? item : ":" + item;
  if (setenv(variable, list.c_str(), /*replace=*/1) != 0) return FailErrno(errno, variable);
  return {};
}

Status ArrangePreload(const std::filesystem::path& library) {
  const std::string path = library.string();
  if (path.find_first_of(":;") != std::string::npos) {
    return Fail(Code::kUnsupported,
                "cannot preload {}: its path has ':' or ';'; install PCache somewhere else", path);
  }
  if (!path.contains(' ')) return AppendToSearchList("LD_PRELOAD", path);
  // The loader splits LD_PRELOAD at spaces too, but not its search path.
  PCACHE_TRY(AppendToSearchList("LD_LIBRARY_PATH", library.parent_path()));
  return AppendToSearchList("LD_PRELOAD", std::string(kPreloadName));
}

// The library knows a dataset by its path, which a volume does not show.
Status NameVersionMounts() {
  const auto table = connect::MountTable::Read();
  if (!table) return {};
  for (const connect::MountEntry& mount : table->entries()) {
    const auto names = Split(mount.root, '/');
    const bool is_version =
        mount.is_pcache() && names.size() == 3 && names.front() == dataset::kDirectoryName;
    if (is_version && !mount.directory.contains(':'))
      PCACHE_TRY(AppendToSearchList(dataset::kVersionMountsVariable, mount.directory));
  }
  return {};
}

Status RunPreloaded(const Arguments& arguments) {
  PCACHE_TRY(NameVersionMounts());
  PCACHE_TRY(ArrangePreload(PCACHE_TRY(FindPreloadLibrary())));
  std::vector<std::string> words = arguments.operands;
  std::vector<char*> argv(words.size() + 1);
  std::ranges::transform(words, argv.begin(), [](std::string& word) { return word.data(); });
  execvp(argv.front(), argv.data());

  const int error = errno;
  Warn("cannot run '{}': {}", words.front(), std::generic_category().message(error));
  std::exit(error == ENOENT ? kExitNotFound : kExitCannotExecute);
}

}  // namespace

Command RunCommand() {
  return {.name = "run",
          .summary = "Run a program whose reads of datasets bypass the mount",
          .operands = "-- COMMAND [ARGUMENT...]",
          .min_operands = 1,
          .max_operands = Command::kAny,
          .run = RunPreloaded};
}

}  // namespace pcache::cli
