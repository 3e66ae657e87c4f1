#include "master/incidents.h"

#include "base/hash.h"
#include "base/log.h"
#include "master/keys.h"

namespace pcache::master {
namespace {

// The kind comes first, so that a bucket full of odd keys cannot push a loss out of the report.
std::string IncidentKey(pb::Incident::Kind kind, const std::string& path) {
  return keys::Of(keys::Table::kIncident, kind, BigEndian(Hash64(path)));
}

}  // namespace

void Retract(Tree& tree, pb::Incident::Kind kind, const std::string& path) {
  tree.txn().Delete(IncidentKey(kind, path));
}

Status Report(Tree& tree, pb::Incident::Kind kind, const std::string& path,
              const std::string& detail) {
  const std::string key = IncidentKey(kind, path);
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
