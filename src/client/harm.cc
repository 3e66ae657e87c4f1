#include "client/harm.h"

#include "base/slash_path.h"
#include "rpc/master_methods.h"

namespace pcache::client {

Result<std::vector<pb::Incident>> HarmUnder(Client& client, std::string_view path) {
  pb::MasterStatusRequest request;
  request.set_concerning(std::string(path));
  const pb::MasterStatus status = PCACHE_TRY(client.master().Call(rpc::kMasterStatus, request));
  std::vector<pb::Incident> harm;
  for (const pb::Incident& incident : status.incidents()) {
    const std::string where = ChildPath("/", PathBelow(incident.path(), ""));
    if (incident.kind() != pb::Incident::HIDDEN_KEY && IsAtOrUnder(where, path)) {
      harm.push_back(incident);
    }
  }
  return harm;
}

}  // namespace pcache::client
