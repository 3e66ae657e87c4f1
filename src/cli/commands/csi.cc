#include <unistd.h>

#include <algorithm>
#include <csignal>

#include "base/environment.h"
#include "base/log.h"
#include "base/text.h"
#include "cli/command_line.h"
#include "cli/commands/commands.h"
#include "cli/connection.h"
#include "cli/daemon/http_door.h"
#include "cli/daemon/node_flags.h"
#include "cli/daemon/process.h"
#include "cli/output.h"
#include "cli/session.h"
#include "csi/driver.h"

namespace pcache::cli {
namespace {

constexpr std::string_view kUnixScheme = "unix://";

Result<csi::Options> CsiOptions(const Arguments& arguments) {
  csi::Options options{
      .name = arguments.Has("name") ? arguments.Text("name") : "csi.pcache.io",
      .version = std::string(Version()),
      .socket = arguments.Has("endpoint") ? arguments.Text("endpoint") : Variable("CSI_ENDPOINT"),
      .cluster = ConnectionSettings(arguments),
      .node_id = arguments.Has("node-id") ? arguments.Text("node-id") : ThisHostName(),
      .label_node = arguments.IsOn("label-node")};
  if (options.socket.starts_with(kUnixScheme)) options.socket.erase(0, kUnixScheme.size());
  if (!options.socket.starts_with('/'))
    return Fail(Code::kInvalid, "give --endpoint or CSI_ENDPOINT, as unix:///PATH");
  const std::string roles = arguments.Has("roles") ? arguments.Text("roles") : "controller,node";
  for (const std::string_view role : Split(roles, ',')) {
    if (role != "controller" && role != "node")
      return arguments.Refuse("roles", "they are controller and node");
    (role == "node" ? options.node : options.controller) = true;
  }
  if (!options.node) return options;
  if (!arguments.Has("mount") || !arguments.Has("state"))
    return Fail(Code::kInvalid, "the node role needs --mount and --state");
  if (geteuid() != 0) return Fail(Code::kDenied, "the node role mounts volumes, and so needs root");
  const connect::MountTable table = PCACHE_TRY(connect::MountTable::Read());
  options.mount = PCACHE_TRY(table.Resolve(arguments.Text("mount")));
  options.state = PCACHE_TRY(table.Resolve(arguments.Text("state")));
  return options;
}

Status RunCsi(const Arguments& arguments) {
  const csi::Options options = PCACHE_TRY(CsiOptions(arguments));
  SetLogLevel(PCACHE_TRY(LogLevelOf(arguments)));
  const sigset_t signals = StopSignals();
  pthread_sigmask(SIG_BLOCK, &signals, nullptr);
  std::ignore = std::signal(SIGPIPE, SIG_IGN);
  HttpDoor http;
  PCACHE_TRY(http.Bind(PCACHE_TRY(HttpAddressOf(arguments))));
  const auto driver = PCACHE_TRY(csi::Driver::Start(options));
  http.Open({});
  Print("Serving CSI as {} at {}", options.name, options.socket);
  std::ignore = std::fflush(stdout);
  int number = 0;
  sigwait(&signals, &number);
  driver->TakeLeave();
  // A thread may be inside a call to a mount that is paused, which nothing can interrupt.
  ExitWith({});
}

}  // namespace

Command CsiCommand() {
  using enum Flag::Kind;
  return {
      .name = "csi",
      .summary = "Give Kubernetes pods volumes of a cluster",
      .flags = {{"endpoint", kText, "URL", "Where to serve: unix:///PATH (CSI_ENDPOINT)"},
                {"roles", kText, "LIST", "controller, node or both (both)"},
                {"name", kText, "NAME", "The driver's name (csi.pcache.io)"},
                {"node-id", kText, "NAME", "This node's name in Kubernetes (the host's)"},
                {"mount", kPath, "DIR", "This node's 'pcache mount --for-volumes'"},
                {"state", kPath, "DIR", "Holds the record of what is published on this node"},
                {"label-node", kSwitch, "", "Label this node with the datasets that it has cached"},
                kHttpFlag,
                kLogLevelFlag,
                kClusterFlag},
      .run = RunCsi};
}

}  // namespace pcache::cli
