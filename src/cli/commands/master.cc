#include "cli/commands/commands.h"
#include "cli/output.h"
#include "cli/session.h"
#include "connect/state_layout.h"
#include "rpc/daemon_methods.h"
#include "rpc/socket.h"

namespace pcache::cli {
namespace {

Status RunMasterResign(const Arguments& arguments) {
  const CancelScope interruptible = CancelOnInterrupt();
  const std::string& state = arguments.operands.front();
  const auto server = rpc::Connect(connect::CommandSocketPath(state));
  if (!server) return Wrap(server.error(), fmt::format("no server answers in {}", state));
  PCACHE_TRY((*server)->Call(rpc::kResign, {}));
  Print("The master in {} can be stopped", state);
  return {};
}

}  // namespace

Command MasterResignCommand() {
  return {.name = "master resign",
          .summary = "Hand the lead to another master, before this one is stopped",
          .operands = "STATE_DIR",
          .min_operands = 1,
          .max_operands = 1,
          .run = RunMasterResign};
}

}  // namespace pcache::cli
