#include "master/cluster/chores.h"

#include <algorithm>

#include "master/datasets/table.h"
#include "proto/records.pb.h"
#include "rpc/grant.h"

namespace pcache::master {
namespace {

// Allows for clocks that differ.
constexpr Duration kRevocationKept = 2 * rpc::kGrantLifetime;

Status DropLapsed(const Roll& roll, Transaction& txn, int64_t now_ns) {
  if (roll.map.closing() && roll.settings.closing_until_ns() < now_ns) {
    pb::ClusterSettings settings = roll.settings;
    settings.clear_closing_until_ns();
    txn.Put(registry_keys::kSettings, settings);
  }
  return txn.ForEach(registry_keys::kRevokedKeys, [&](const store::Record& record) -> Result<bool> {
    const int64_t revoked_ns = PCACHE_TRY(Parse<pb::Number>(record.key, record.value)).value();
    if (Duration(now_ns - revoked_ns) > kRevocationKept) txn.Delete(record.key);
    return !txn.half_full();
  });
}

Status PurgeLink(Registry& registry, LinkTable& links, const store::Record& note) {
  const auto link = PCACHE_TRY(Parse<pb::Link>(note.key, note.value));
  PCACHE_TRY(ForgetDatasetsOf(registry.store(), link.id()));
  const auto store = PCACHE_TRY(links.StoreOf(link));
  for (char table = 'z'; table >= 'A'; --table) PCACHE_TRY(DeleteAll(*store, {table}));
  return DeleteAll(registry.store(), note.key);
}

}  // namespace

Status TidyRegistry(Registry& registry, LinkTable& links, int64_t now_ns) {
  PCACHE_TRY(registry.Update(
      [now_ns](const Roll& roll, Transaction& txn) { return DropLapsed(roll, txn, now_ns); }));
  Status outcome;
  for (const store::Record& note : PCACHE_TRY(PCACHE_TRY(Transaction::Begin(registry.store()))
                                                  .Scan(registry_keys::kRemovedLinks, 64))) {
    if (Status purged = PurgeLink(registry, links, note); outcome) outcome = std::move(purged);
  }
  return outcome;
}

Status MaintainStores(const Roll& roll, LinkTable& links) {
  Status outcome;
  for (const std::string& url : StoreUrls(roll)) {
    const auto store = links.StoreAt(url);
    Status maintained = store ? (*store)->Maintain() : std::unexpected(store.error());
    if (outcome) outcome = std::move(maintained);
  }
  return outcome;
}

std::vector<std::string> StoreUrls(const Roll& roll) {
  std::vector<std::string> urls = {""};
  for (const pb::Link& link : roll.map.links()) {
    if (std::ranges::count(urls, link.store()) == 0) urls.push_back(link.store());
  }
  return urls;
}

}  // namespace pcache::master
