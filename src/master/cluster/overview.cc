#include "master/cluster/overview.h"

#include "base/slash_path.h"
#include "master/cluster/admin.h"
#include "master/cluster/chores.h"
#include "rpc/care_methods.h"
#include "rpc/checkpoint_methods.h"
#include "rpc/master_methods.h"

namespace pcache::master {
namespace {

constexpr int kMaxMergedIncidents = 1000;

void MergeStatus(pb::MasterStatus& all, const pb::MasterStatus& one, const pb::Key* key) {
  const auto placed = [&](std::string_view path) {
    return ChildPath(one.link().path(), PathBelow(path, "/"));
  };
  const auto visible = [&](std::string_view path) {
    return key == nullptr || IsAtOrUnder(path, key->path());
  };
  for (pb::Incident incident : one.incidents()) {
    incident.set_path(placed(incident.path()));
    if (visible(incident.path()) && all.incidents_size() < kMaxMergedIncidents) {
      *all.add_incidents() = std::move(incident);
    }
  }
  for (const std::string& relative : one.cache_only()) {
    const std::string path = placed(relative);
    if (visible(path) || IsAtOrUnder(key->path(), path)) all.add_cache_only(path);
  }
  if (key != nullptr) return;
  all.set_mount_leases(all.mount_leases() + one.mount_leases());
  all.set_store_bytes(all.store_bytes() + one.store_bytes());
  all.set_folded_entries(all.folded_entries() + one.folded_entries());
  all.set_rows(all.rows() + one.rows());
}

}  // namespace

pb::ClusterMap MapFor(const Roll& roll, const pb::Key* key) {
  pb::ClusterMap map = roll.map;
  if (key == nullptr) return map;
  map.clear_revoked_keys();
  map.clear_links();
  for (const pb::Link& link : roll.map.links()) {
    if (Reaches(*key, link)) *map.add_links() = LinkAsSeenBy(*key, link);
  }
  *map.mutable_key() = *key;
  return map;
}

Result<pb::MasterStatus> MergedStatus(const Roll& roll, LinkTable& links, const pb::Key* key,
                                      const pb::MasterStatusRequest& request) {
  if (key != nullptr && (request.clear_incidents() || request.measure_store())) {
    return Fail(Code::kDenied, "this needs the cluster's secret; a key is not enough");
  }
  pb::MasterStatus all;
  all.set_revision(roll.map.version());
  for (const pb::Link& link : roll.map.links()) {
    if (key != nullptr && !Reaches(*key, link)) continue;
    const std::string& path = request.concerning();
    const bool wanted = !path.empty();
    if (wanted && !IsAtOrUnder(path, link.path()) && !IsAtOrUnder(link.path(), path)) continue;
    const auto served = links.Get(link.id());
    if (!served && !wanted) continue;
    auto one = PCACHE_TRY(served)->dispatcher.Call(rpc::kMasterStatus, request);
    if (Is(one, Code::kUnreachable) && !link.store().empty() && !wanted) continue;
    MergeStatus(all, PCACHE_TRY(std::move(one)), key);
  }
  return all;
}

pb::CheckpointDirectories MergedCheckpointDirectories(
    const Roll& roll, LinkTable& links, const pb::Key* key,
    const pb::ListCheckpointDirectoriesRequest& request) {
  pb::CheckpointDirectories all;
  for (const pb::Link& link : roll.map.links()) {
    if (key != nullptr && !Reaches(*key, link)) continue;
    const auto served = links.Get(link.id());
    if (!served) continue;
    auto one = (*served)->dispatcher.Call(rpc::kListCheckpointDirectories, request);
    if (!one) continue;
    // Makes it a path of the cluster, and says whether the caller may see that.
    const auto place = [&](std::string& path) {
      path = ChildPath(link.path(), PathBelow(path, "/"));
      return key == nullptr || IsAtOrUnder(path, key->path());
    };
    for (pb::CheckpointRule& rule : *one->mutable_rules()) {
      if (place(*rule.mutable_path())) all.add_rules()->Swap(&rule);
    }
    for (pb::SaveNote& note : *one->mutable_saves()) {
      if (place(*note.mutable_path())) all.add_saves()->Swap(&note);
    }
    for (std::string& path : *one->mutable_of_dataset()) {
      if (place(path)) all.add_of_dataset(path);
    }
  }
  return all;
}

Result<pb::ListRulesReply> MergedRules(const Roll& roll, LinkTable& links, const pb::Key* key,
                                       const pb::ListRulesRequest& request) {
  if (key != nullptr && request.take_readings()) {
    return Fail(Code::kDenied, "this needs the cluster's secret; a key is not enough");
  }
  pb::ListRulesReply all;
  for (const pb::Link& link : roll.map.links()) {
    if (key != nullptr && !Reaches(*key, link)) continue;
    const auto served = links.Get(link.id());
    if (!served) continue;
    auto one = (*served)->dispatcher.Call(rpc::kListRules, request);
    if (Is(one, Code::kUnreachable) && !link.store().empty()) continue;
    if (!one) return one;
    const auto place = [&link](auto& subject) {
      if (subject.dataset().empty())
        subject.set_path(ChildPath(link.path(), PathBelow(subject.path(), "/")));
    };
    for (pb::Rule& rule : *one->mutable_rules()) {
      place(rule);
      const bool visible =
          key == nullptr || (rule.dataset().empty() && (IsAtOrUnder(rule.path(), key->path()) ||
                                                        IsAtOrUnder(key->path(), rule.path())));
      if (visible) all.add_rules()->Swap(&rule);
    }
    for (pb::Reading& reading : *one->mutable_readings()) {
      place(reading);
      all.add_readings()->Swap(&reading);
    }
  }
  return all;
}

Result<const pb::Link*> LinkToChange(const Roll& roll, const pb::Key* key,
                                     const std::string& path) {
  PCACHE_TRY(CheckClusterPath(path));
  if (key != nullptr && (key->read_only() || !IsAtOrUnder(path, key->path()))) {
    return Fail(Code::kDenied, "the key {} may not change {}", key->name(), path);
  }
  const pb::Link* link = roll.LinkHolding(path);
  if (link == nullptr) return Fail(Code::kNotFound, "{} is not inside a link", path);
  return link;
}

Result<pb::ClusterStatus> DescribeCluster(Registry& registry, LinkTable& links,
                                          const std::string& store_url) {
  pb::ClusterStatus status;
  Transaction txn = PCACHE_TRY(Transaction::Begin(registry.store()));
  if (const auto leader = PCACHE_TRY(txn.Get<pb::Leader>(registry_keys::kLeader))) {
    status.set_leader(leader->master());
  }
  if (const auto repair = PCACHE_TRY(txn.Get<pb::RepairReport>(registry_keys::kRepair))) {
    status.set_repaired_ns(repair->began_ns());
    status.set_dirty_stripes(repair->dirty_stripes());
    status.set_stripes_short_of_copies(repair->stripes_short_of_copies());
  }
  for (const std::string& url : StoreUrls(*PCACHE_TRY(registry.Read()))) {
    if (!url.empty() && url == store_url) continue;
    pb::StoreStatus& described = *status.add_stores();
    described.set_url(url.empty() ? store_url : url);
    const auto store = links.StoreAt(url);
    const Result<store::Usage> usage = store ? (*store)->Measure() : std::unexpected(store.error());
    if (usage) {
      described.set_used_bytes(usage->used_bytes);
      described.set_quota_bytes(usage->quota_bytes);
    } else {
      described.set_error(usage.error().message);
    }
  }
  return status;
}

}  // namespace pcache::master
