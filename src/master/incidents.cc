#include "master/incidents.h"

#include "base/hash.h"
#include "base/log.h"
#include "master/keys.h"

namespace pcache::master {

Status Report(Tree& tree, pb::Incident::Kind kind, const std::string& path,
              const std::string& detail) {
  // The kind comes first, so that a bucket full of odd keys cannot push a loss out of the report.
  const std::string key = keys::Of(keys::Table::kIncident, kind, BigEndian(Hash64(path)));
  const auto known = PCACHE_TRY(tree.txn().Get<pb::Incident>(key, Transaction::Depend::kNo));
  if (known && known->detail() == detail && kind == pb::Incident::HIDDEN_KEY) return {};
  LogWarning("{}: {}", path, detail);
  pb::Incident incident;
  incident.set_kind(kind);
  incident.set_path(path);
  incident.set_detail(detail);
  incident.set_time_ns(tree.now_ns());
  tree.txn().Put(key, incident);
  return {};
}

}  // namespace pcache::master
