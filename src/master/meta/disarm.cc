#include "master/meta/disarm.h"

#include "master/keys.h"
#include "master/meta/dump.h"
#include "master/persist/queue.h"
#include "master/transaction.h"
#include "proto/records.pb.h"

namespace pcache::master {

Status Disarmer::Disarm(pb::DumpPage& page) {
  auto records = std::move(*page.mutable_records());
  page.clear_records();
  for (pb::DumpPage::Record& record : records) {
    const std::string_view key = LinkKeyOf(page.of_cluster(), record.key());
    if (key.size() < keys::Of(keys::Table::kPending, 0).size() ||
        PCACHE_TRY(DisarmRecord(key, *record.mutable_value()))) {
      *page.add_records() = std::move(record);
    }
  }
  return {};
}

Result<bool> Disarmer::DisarmRecord(std::string_view key, std::string& value) {
  if (keys::TableOf(key) == keys::Table::kPending) {
    auto pending = PCACHE_TRY(Parse<pb::Pending>(key, value));
    if (pending.removal() && !IsPreservedKey(keys::RestOf(key))) {
      ++deletions_;
      return false;
    }
    // An upload that has landed since would count as ours to replace or delete.
    pending.clear_intents();
    value = pending.SerializeAsString();
  } else if (key == keys::Policy(keys::IdOf(key))) {
    auto policy = PCACHE_TRY(Parse<pb::Policy>(key, value));
    for (pb::Rule& rule : *policy.mutable_rules()) {
      if (rule.delete_after_ns() != 0)
        expiries_.push_back(rule.dataset().empty() ? PathOfKey(rule.path()) : rule.dataset());
      rule.clear_delete_after_ns();
    }
    value = policy.SerializeAsString();
  }
  return true;
}

}  // namespace pcache::master
