#include "cli/commands/commands.h"
#include "cli/daemon/serving.h"

namespace pcache::cli {
namespace {

Status RunServe(const Arguments& arguments) {
  const ServePlan plan = PCACHE_TRY(PlanServe(arguments, PCACHE_TRY(connect::MountTable::Read())));
  return RunDaemon(plan.process, [&](StateDirectory& state) { return StartServing(plan, state); });
}

}  // namespace

Command ServeCommand() {
  return {.name = "serve",
          .summary = "Run a cluster's master, one of its workers, or both",
          .flags = ServeFlags(),
          .run = RunServe};
}

}  // namespace pcache::cli
