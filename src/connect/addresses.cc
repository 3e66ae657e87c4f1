#include "connect/addresses.h"

#include <fmt/ranges.h>

#include <algorithm>

#include "base/slash_path.h"
#include "base/text.h"

namespace pcache::connect {

Result<std::vector<std::string>> ParseAddresses(std::string_view text) {
  std::vector<std::string> addresses;
  for (const std::string_view piece : Split(text, ',')) {
    std::string address = PCACHE_TRY(rpc::NormaliseAddress(Trim(piece)));
    if (std::ranges::count(addresses, address) == 0) addresses.push_back(std::move(address));
  }
  if (addresses.empty()) return Fail(Code::kInvalid, "expected HOST:PORT[,HOST:PORT...]");
  return addresses;
}

std::string JoinAddresses(std::span<const std::string> addresses) {
  return fmt::to_string(fmt::join(addresses, ","));
}

std::string JoinAddresses(const google::protobuf::RepeatedPtrField<std::string>& addresses) {
  return fmt::to_string(fmt::join(addresses, ","));
}

Result<ClusterUrl> ParseClusterUrl(std::string_view url) {
  url.remove_prefix(kClusterScheme.size());
  const size_t slash = std::min(url.find('/'), url.size());
  ClusterUrl parsed;
  if (slash > 0) {
    auto masters = ParseAddresses(url.substr(0, slash));
    if (!masters) {
      return Fail(Code::kInvalid, "{}; write pcache://HOST:PORT/PATH or pcache:///PATH",
                  masters.error().message);
    }
    parsed.masters = *std::move(masters);
  }
  parsed.path = "/";
  for (const std::string_view name : Split(url.substr(slash), '/')) {
    if (name == "..") parsed.path = std::string(ParentPath(parsed.path));
    if (name != "." && name != "..") parsed.path = ChildPath(parsed.path, name);
  }
  return parsed;
}

rpc::DialOptions DialOptionsOf(const pb::ClusterAccess& access) {
  return {.credential = {.access_key = access.access_key(), .secret = access.secret()},
          .cluster = access.cluster(),
          .require_tls = access.require_tls(),
          .broker = access.broker()};
}

Result<std::unique_ptr<cluster::View>> ConnectCluster(const pb::ClusterAccess& access,
                                                      std::shared_ptr<rpc::Fabric> fabric) {
  rpc::DialOptions dial = DialOptionsOf(access);
  dial.fabric = std::move(fabric);
  auto view = cluster::Connect({.masters = {access.masters().begin(), access.masters().end()},
                                .dial = dial,
                                .brokered = access.broker().empty() ? 0 : access.worker()});
  if (!Is(view, Code::kUnreachable)) return view;
  // The "data" of pcache://data/a is taken for a host.
  const bool unknown_host = view.error().message.contains("resolve ");
  return Fail(Code::kUnreachable, "{}; {}", view.error().message,
              unknown_host ? "check the name. A path alone has three slashes: pcache:///PATH"
                           : "check the address, and that 'pcache serve' is running there");
}

WorkerId WorkerOnThisMachine(const cluster::Map& map) {
  const std::string machine = cluster::ThisMachine();
  WorkerId found = 0;
  for (const pb::Worker& worker : map.message().workers()) {
    if (machine.empty() || worker.machine() != machine) continue;
    if (worker.drain() != pb::Worker::SERVING) continue;
    if (worker.up()) return worker.id();
    found = worker.id();  // It may be restarting.
  }
  return found;
}

}  // namespace pcache::connect
