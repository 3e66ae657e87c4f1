#include "cli/daemon/serve_plan.h"

#include <netdb.h>
#include <sys/socket.h>

#include <algorithm>
#include <array>

#include "base/local_files.h"
#include "base/text.h"
#include "cli/connection.h"
#include "cli/daemon/identity.h"
#include "cli/daemon/node_flags.h"
#include "cli/etcd_flags.h"
#include "cli/output.h"
#include "connect/addresses.h"
#include "connect/credentials.h"
#include "connect/state_layout.h"

namespace pcache::cli {
namespace {

constexpr Duration kMinLeaseTtl = 1s;
constexpr Duration kMaxLeaseTtl = 1h;
constexpr size_t kMaxRackBytes = 255;

Status PlanRoles(const Arguments& arguments, ServerPlan& plan) {
  if (!arguments.Has("roles")) return {};
  const std::string roles = arguments.Text("roles");
  plan.master = plan.worker = false;
  bool known = true;
  for (const std::string_view piece : Split(roles, ',')) {
    const std::string_view role = Trim(piece);
    plan.master |= role == "master";
    plan.worker |= role == "worker";
    known &= role == "master" || role == "worker";
  }
  if (known && (plan.master || plan.worker)) return {};
  return arguments.Refuse("roles", "expected master, worker or master,worker");
}

// Only flags that were typed, so that every node can share one file or one set of variables.
Status RefuseWithoutRole(const Arguments& arguments, std::string_view role,
                         std::initializer_list<std::string_view> flags) {
  for (const std::string_view flag : flags) {
    if (!arguments.IsTyped(flag)) continue;
    return Fail(Code::kInvalid, "--{0} is for a {1}; leave it out, or add {1} to --roles", flag,
                role);
  }
  return {};
}

Result<std::vector<std::string>> AddressesOfFlag(const Arguments& arguments,
                                                 std::string_view flag) {
  std::vector<std::string> all;
  for (std::string_view text : arguments.Texts(flag)) {
    if (text.starts_with(connect::kClusterScheme)) {
      text.remove_prefix(connect::kClusterScheme.size());
      if (text.ends_with('/')) text.remove_suffix(1);
    }
    const auto addresses = connect::ParseAddresses(text);
    if (!addresses) return arguments.Refuse(flag, addresses.error().message);
    all.insert(all.end(), addresses->begin(), addresses->end());
  }
  return all;
}

Status PlanMaster(const Arguments& arguments, const connect::MountTable& table, ServerPlan& plan) {
  if (arguments.IsTyped("cluster")) {
    return Fail(Code::kInvalid,
                "--cluster is for joining as a worker: add --roles worker. Another master joins by "
                "sharing --store etcd://HOST:PORT");
  }
  if (arguments.Has("cluster") && !arguments.Has("roles")) {
    Warn("warning: this starts a master; to join {} instead, add --roles worker",
         arguments.Text("cluster"));
  }
  plan.lease_ttl = PCACHE_TRY(arguments.Time("lease-ttl", plan.lease_ttl));
  if (plan.lease_ttl < kMinLeaseTtl || plan.lease_ttl > kMaxLeaseTtl) {
    return arguments.Refuse("lease-ttl", "expected 1s to 1h");
  }
  return PlanEtcd(arguments, table, plan.etcd);
}

Status PlanJoining(const Arguments& arguments, ServerPlan& plan) {
  PCACHE_TRY(RefuseWithoutRole(arguments, "master",
                               {"store", "lease-ttl", "etcd-ca", "etcd-cert", "etcd-key",
                                "etcd-user", "etcd-password-file", "etcd-quota"}));
  plan.cluster = PCACHE_TRY(AddressesOfFlag(arguments, "cluster"));
  if (plan.cluster.empty()) {
    return Fail(Code::kInvalid, "a worker needs a master to join; give --cluster HOST:PORT");
  }
  if (!plan.secret.empty()) return {};
  return Fail(Code::kInvalid,
              "a worker needs the cluster's secret, in --secret-file or PCACHE_SECRET; the first "
              "'pcache serve' said where it keeps it");
}

// This machine's address on the way to `peer`. Connecting a datagram socket sends nothing.
Result<std::string> HostFacing(const std::string& peer) {
  std::string host = peer.substr(0, peer.rfind(':'));
  if (host.starts_with('[')) host = host.substr(1, host.size() - 2);
  const addrinfo hints{.ai_socktype = SOCK_DGRAM};
  addrinfo* found = nullptr;
  if (const int error = getaddrinfo(host.c_str(), "9", &hints, &found); error != 0) {
    return Fail(Code::kNotFound, "cannot find {}: {}", host, gai_strerror(error));
  }
  const std::unique_ptr<addrinfo, decltype(&freeaddrinfo)> owner(found, freeaddrinfo);
  for (const addrinfo* each = found; each != nullptr; each = each->ai_next) {
    const UniqueFd probe(socket(each->ai_family, SOCK_DGRAM | SOCK_CLOEXEC, 0));
    sockaddr_storage storage{};
    auto* ours = reinterpret_cast<sockaddr*>(&storage);
    socklen_t size = sizeof storage;
    std::array<char, NI_MAXHOST> text{};
    if (::connect(probe.get(), each->ai_addr, each->ai_addrlen) == 0 &&
        getsockname(probe.get(), ours, &size) == 0 &&
        getnameinfo(ours, size, text.data(), text.size(), nullptr, 0, NI_NUMERICHOST) == 0) {
      return each->ai_family == AF_INET6 ? fmt::format("[{}]", text.data()) : text.data();
    }
  }
  return Fail(Code::kUnreachable, "there is no route to {}", host);
}

// A worker has to be reachable by its cluster. Beside a master on loopback, the usual port is
// taken.
Result<std::string> DefaultListenAddress(const ServerPlan& plan) {
  if (plan.master) return fmt::format("127.0.0.1:{}", rpc::kDefaultPort);
  Result<std::string> host;
  for (const std::string& master : plan.cluster) {
    host = HostFacing(master);
    if (!host) continue;
    const bool loopback = IsLoopback(*host + ":0");
    return fmt::format("{}:{}", *host, loopback ? 0 : rpc::kDefaultPort);
  }
  return Fail(host.error().code, "{}; correct --cluster, or give --listen", host.error().message);
}

Status PlanAddresses(const Arguments& arguments, ServerPlan& plan) {
  plan.listen = PCACHE_TRY(AddressesOfFlag(arguments, "listen"));
  plan.advertise = PCACHE_TRY(AddressesOfFlag(arguments, "advertise"));
  if (!plan.listen.empty()) return {};
  if (!plan.advertise.empty()) {
    return Fail(Code::kInvalid, "--advertise needs --listen too, such as --listen 0.0.0.0:{}",
                rpc::kDefaultPort);
  }
  plan.listen.push_back(PCACHE_TRY(DefaultListenAddress(plan)));
  return {};
}

}  // namespace

std::vector<Flag> ServeFlags() {
  using enum Flag::Kind;
  std::vector<Flag> flags = {
      {"roles", kText, "ROLES", "master, worker or master,worker (both)"},
      {"store", kText, "URL", "etcd://HOST:PORT,... for several masters (the embedded store)"},
      {"cluster", kText, "HOST:PORT,...", "The masters that a worker joins"},
      {"listen", kAddresses, "HOST:PORT", "Where to listen; repeat for each NIC (127.0.0.1:7473)"},
      {"advertise", kAddresses, "HOST:PORT", "What other nodes dial, if that differs; repeatable"},
      {"rack", kText, "NAME", "Copies of a write go to different racks"},
      {"tls", kSwitch, "", "Use TLS on every connection"},
      kRdmaFlag,
      kSecretFileFlag,
  };
  for (const Flag& flag : NodeFlags()) flags.push_back(flag);
  flags.push_back({"lease-ttl", kText, "TIME", "How long a silent client keeps its locks (15s)"});
  for (const Flag& flag : EtcdFlags()) flags.push_back(flag);
  for (Flag& flag : flags) flag.configurable = true;
  return flags;
}

Result<ServePlan> PlanServe(const Arguments& arguments, const connect::MountTable& table) {
  ServePlan plan;
  plan.process = PCACHE_TRY(
      PlanProcess(arguments, table, connect::StateKind::kServer, connect::StateHome() + "/server"));
  plan.process.foreground = true;
  plan.node = PCACHE_TRY(PlanNode(arguments));

  ServerPlan& server = plan.server;
  PCACHE_TRY(PlanRoles(arguments, server));
  server.secret = PCACHE_TRY(connect::GivenSecret(ConnectionSettings(arguments)));
  PCACHE_TRY(server.master ? PlanMaster(arguments, table, server) : PlanJoining(arguments, server));
  if (server.worker) {
    PCACHE_TRY(PlanCache(arguments, table, plan.node));
    server.rack = arguments.Text("rack");
    if (!IsUtf8(server.rack) || server.rack.size() > kMaxRackBytes) {
      return arguments.Refuse("rack", "expected a short name, in UTF-8");
    }
  } else {
    PCACHE_TRY(RefuseWithoutRole(arguments, "worker", {"cache-dir", "cache-size", "rack"}));
  }
  PCACHE_TRY(PlanAddresses(arguments, server));
  PCACHE_TRY(CheckPlaces(table, plan.process.state, plan.node, {}));

  server.state = plan.process.state;
  server.http = plan.process.http;
  server.tls = arguments.IsOn("tls");
  server.rdma = PCACHE_TRY(ConnectionSettings(arguments).ChooseFabric());
  server.memory_bytes = plan.node.memory_bytes();
  server.cache_bytes = plan.node.cache_bytes();
  server.verify_always = plan.node.verify_always();
  return plan;
}

}  // namespace pcache::cli
