#include "cli/transport_report.h"

#include <fmt/ranges.h>

#include "cli/cluster_report.h"
#include "rpc/rdma/fabric.h"

namespace pcache::cli {

Json ToJson(const pb::TransportStatus& transport) {
  Json json = Json::Object();
  json.Set("in_use", rpc::UsesRdma(transport) ? "rdma" : "tcp")
      .Set("provider", transport.provider())
      .Set("devices", ToJson(transport.devices()))
      .Set("obstacle", transport.obstacle())
      .Set("fallbacks", transport.fallbacks())
      .Set("last_error", transport.last_error())
      .Set("rdma_sent_bytes", transport.rdma_sent_bytes())
      .Set("rdma_received_bytes", transport.rdma_received_bytes())
      .Set("tcp_sent_bytes", transport.tcp_sent_bytes())
      .Set("tcp_received_bytes", transport.tcp_received_bytes());
  return json;
}

std::string Describe(const pb::TransportStatus& transport) {
  if (transport.devices().empty()) {
    return transport.obstacle().empty() ? "TCP" : fmt::format("TCP ({})", transport.obstacle());
  }
  if (transport.failing())
    return fmt::format("TCP, since RDMA IS FAILING ({})", transport.last_error());
  return fmt::format("RDMA ({}: {}){}", transport.provider(), fmt::join(transport.devices(), ", "),
                     transport.obstacle().empty() ? "" : ", but NOT " + transport.obstacle());
}

}  // namespace pcache::cli
