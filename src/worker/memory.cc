#include "worker/memory.h"

#include <fmt/core.h>
#include <sys/sysinfo.h>

#include <algorithm>
#include <fstream>
#include <optional>

namespace pcache::worker {
namespace {

// Nothing for "max", too.
std::optional<uint64_t> NumberInFile(const std::string& path) {
  uint64_t number = 0;
  return std::ifstream(path) >> number ? std::optional(number) : std::nullopt;
}

// A container has its own group at `top`, whatever `group` says, so every level is tried.
void ApplyCgroupLimits(const std::string& top, std::string group, bool version2, Memory& memory) {
  for (;; group.resize(group.rfind('/'))) {
    const std::string prefix = top + group + "/memory.";
    for (const char* name : {version2 ? "max" : "limit_in_bytes", "high"}) {
      const std::optional<uint64_t> limit = NumberInFile(prefix + name);
      if (!limit) continue;
      const uint64_t used =
          NumberInFile(prefix + (version2 ? "current" : "usage_in_bytes")).value_or(0);
      memory.total_bytes = std::min(memory.total_bytes, *limit);
      memory.free_bytes = std::min(memory.free_bytes, *limit - std::min(*limit, used));
    }
    if (!group.contains('/')) return;
  }
}

}  // namespace

Memory MeasureMemory(const std::string& root) {
  struct sysinfo machine{};
  sysinfo(&machine);
  Memory memory{.total_bytes = uint64_t{machine.totalram} * machine.mem_unit,
                .free_bytes = uint64_t{machine.freeram} * machine.mem_unit};
  std::ifstream groups(root + "/proc/self/cgroup");
  for (std::string line; std::getline(groups, line);) {
    const size_t first = line.find(':');
    const size_t second = line.find(':', first + 1);
    if (second == line.npos) continue;
    const std::string controllers = line.substr(first + 1, second - first - 1);
    if (!controllers.empty() && controllers != "memory") continue;
    ApplyCgroupLimits(fmt::format("{}/sys/fs/cgroup/{}", root, controllers),
                      line.substr(second + 1), controllers.empty(), memory);
  }
  return memory;
}

}  // namespace pcache::worker
