#include <algorithm>

#include "base/trace.h"
#include "master/keys.h"
#include "master/ops/ops.h"
#include "master/rules/enforce.h"
#include "master/transact.h"

namespace pcache::master {
namespace {

constexpr size_t kChangesPerReply = 4096;
constexpr Duration kLongestWatch = 30s;

std::optional<pb::Change::Kind> KindOfChange(std::string_view key) {
  switch (keys::TableOf(key)) {
    case keys::Table::kInode:
    case keys::Table::kDirectoryTime:
      return pb::Change::INODE;
    case keys::Table::kEntry:
      return pb::Change::ENTRY;
    case keys::Table::kListing:
      return pb::Change::LISTING;
    case keys::Table::kOrphan:
      return pb::Change::UNLINKED;
    case keys::Table::kPending:
    case keys::Table::kMove:
    case keys::Table::kSetting:
      return pb::Change::QUEUED;
    default:
      return std::nullopt;
  }
}

}  // namespace

Result<pb::WatchReply> Watch(Context& context, const pb::WatchRequest& request) {
  const Duration wait = std::clamp<Duration>(Duration(request.wait_ns()), 0s, kLongestWatch);
  Result<store::Changes> watched = [&] {
    const InHop hop(Hop::kStore);
    return context.store.Watch(request.after(), kChangesPerReply, wait);
  }();
  pb::WatchReply reply;
  if (Is(watched, Code::kStale)) {
    reply.set_reset(true);
    reply.set_through(PCACHE_TRY(context.store.Read())->revision());
    reply.set_has_rules(PCACHE_TRY(Compute<bool>(context, HasRulesForWriters)));
    return reply;
  }
  if (!watched) return std::unexpected(std::move(watched).error());
  const store::Changes& changes = *watched;
  reply.set_through(changes.through);
  reply.set_more(changes.more);
  bool queued = false;
  const std::string policy = keys::Policy(context.link.id());
  for (const auto& [key, revision] : changes.keys) {
    if (key == policy && !reply.has_has_rules()) {
      reply.set_has_rules(PCACHE_TRY(Compute<bool>(context, HasRulesForWriters)));
    }
    const auto kind = KindOfChange(key);
    if (!kind || (kind == pb::Change::QUEUED && std::exchange(queued, true))) continue;
    pb::Change& change = *reply.add_changes();
    change.set_kind(*kind);
    change.set_ino(keys::IdOf(key));
    change.set_revision(revision);
    if (kind == pb::Change::ENTRY) change.set_name(std::string(keys::RestOf(key)));
  }
  return reply;
}

}  // namespace pcache::master
