#include "client/metadata.h"

#include "base/cancel.h"
#include "base/trace.h"
#include "rpc/care_methods.h"

namespace pcache::client {
namespace {

constexpr uint32_t kEntriesPerPage = 1000;
constexpr Duration kOutOfTouchAfter = 1s;

}  // namespace

Status Metadata::Follow(Duration wait) {
  if (unanswered_since_.load() == Instant::max()) unanswered_since_ = Now() + wait;
  PCACHE_TRY(Fetch(wait));
  unanswered_since_ = Instant::max();
  return {};
}

Status Metadata::CatchUpTo(Revision revision) {
  // Any wait at all lets the master answer without asking its store whether there is more.
  if (applied_ < revision) PCACHE_TRY(Fetch(1ns));
  return applied_ < revision ? CatchUp() : Status();
}

Status Metadata::CatchUp() {
  const InHop hop(Hop::kMaster);
  std::unique_lock lock(rounds_mutex_);
  // A round that is under way may have begun before the change that this caller must see.
  const uint64_t needed = rounds_begun_ + 1;
  const Instant asked = Now();
  PCACHE_TRY(WaitUntil(round_ended_, lock, Instant::max(), [&] {
    // Behind a round that hangs, each caller goes alone, and so fails in its own time.
    return !in_round_ || last_good_round_ >= needed || Now() - asked > kOutOfTouchAfter;
  }));
  if (last_good_round_ >= needed) return {};
  const uint64_t round = ++rounds_begun_;
  in_round_ = true;
  lock.unlock();
  Status fetched = Fetch({});
  lock.lock();
  in_round_ = false;
  if (fetched) last_good_round_ = std::max(last_good_round_, round);
  round_ended_.notify_all();
  return fetched;
}

bool Metadata::IsOutOfTouch() const { return Now() - kOutOfTouchAfter > unanswered_since_.load(); }

Status Metadata::Fetch(Duration wait) {
  pb::WatchRequest request;
  request.set_wait_ns(wait.count());
  while (true) {
    request.set_after(applied_);
    const pb::WatchReply reply = PCACHE_TRY(session_.master().Call(rpc::kWatch, request));
    if (reply.reset() || reply.through() > applied_) Apply(reply);
    if (!reply.more()) return {};
    request.clear_wait_ns();
  }
}

void Metadata::Apply(const pb::WatchReply& reply) {
  const std::scoped_lock lock(apply_mutex_);
  if (reply.reset()) {
    cache_.OutdateAll(reply.through());
    for (const Listener& listener : listeners_) listener(pb::Change());
  }
  // Another thread may have fetched and applied the same changes meanwhile.
  const Revision known = applied_;
  if (reply.has_has_rules() && (reply.reset() || reply.through() > known))
    has_rules_ = reply.has_rules();
  for (const pb::Change& change : reply.changes()) {
    if (change.revision() > known && change.kind() != pb::Change::QUEUED) cache_.Outdate(change);
  }
  for (const pb::Change& change : reply.changes()) {
    if (change.revision() <= known && change.kind() != pb::Change::QUEUED) continue;
    for (const Listener& listener : listeners_) listener(change);
  }
  applied_ = reply.reset() ? reply.through() : std::max(known, reply.through());
}

std::shared_ptr<void> Metadata::Subscribe(Listener listener) {
  const std::scoped_lock lock(apply_mutex_);
  const auto added = listeners_.insert(listeners_.end(), std::move(listener));
  return {&*added, [this, added](const void* /*listener*/) {
            const std::scoped_lock relock(apply_mutex_);
            listeners_.erase(added);
          }};
}

Result<Metadata::Entry> Metadata::Lookup(const NodeRef& directory, std::string_view name,
                                         bool with_state) {
  if (!with_state) {
    if (Snapshot node = cache_.FindName(directory.ino, name)) {
      return Entry{std::string(name), std::move(node)};
    }
  }
  pb::LookupRequest request;
  *request.mutable_directory() = ToWire(directory);
  request.set_name(std::string(name));
  request.set_with_state(with_state);
  pb::NodeReply reply = PCACHE_TRY(session_.master().Call(rpc::kLookup, request));
  if (!reply.has_node()) return Fail(Code::kNotFound, "'{}' does not exist", name);
  Snapshot node = MakeSnapshot(std::move(*reply.mutable_node()->mutable_inode()), reply.revision(),
                               reply.valid_ns());
  cache_.Remember(directory.ino, name, node);
  return Entry{std::string(name), std::move(node), reply.node().persisted()};
}

Result<Snapshot> Metadata::Get(const NodeRef& ref) {
  if (Snapshot node = cache_.FindNode(ref.ino)) return node;
  pb::NodeReply reply = PCACHE_TRY(session_.master().Call(rpc::kGetNode, ToWire(ref)));
  Snapshot node = MakeSnapshot(std::move(*reply.mutable_node()->mutable_inode()), reply.revision(),
                               reply.valid_ns());
  cache_.Remember(node);
  return node;
}

Result<Metadata::Page> Metadata::ReadDirectory(const NodeRef& directory, std::string_view after,
                                               bool with_state) {
  pb::ReadDirRequest request;
  *request.mutable_directory() = ToWire(directory);
  request.set_after(std::string(after));
  request.set_limit(kEntriesPerPage);
  request.set_with_state(with_state);
  pb::ReadDirReply reply = PCACHE_TRY(session_.master().Call(rpc::kReadDir, request));
  Page page{.more = reply.more()};
  page.entries.reserve(reply.nodes_size());
  for (pb::Node& wire : *reply.mutable_nodes()) {
    Snapshot node =
        MakeSnapshot(std::move(*wire.mutable_inode()), reply.revision(), reply.valid_ns());
    cache_.Remember(directory.ino, wire.name(), node);
    page.entries.push_back({std::move(*wire.mutable_name()), std::move(node), wire.persisted()});
  }
  return page;
}

Status Metadata::Relist(const NodeRef& directory) {
  PCACHE_TRY(session_.master().Call(rpc::kRefresh, ToWire(directory)));
  return CatchUp();
}

Result<pb::Limits> Metadata::GetLimits(const NodeRef& node) {
  return has_rules_ ? session_.master().Call(rpc::kGetLimits, ToWire(node)) : pb::Limits();
}

Result<Snapshot> Metadata::Accept(Result<pb::NodeReply> reply) {
  // Even a refusal shows that the cache may be behind.
  const Status caught_up = reply ? CatchUpTo(reply->revision()) : CatchUp();
  if (!reply) return std::unexpected(std::move(reply).error());
  if (!caught_up) cache_.OutdateAll(reply->revision());
  if (!reply->has_node()) return Fail(Code::kStale, "it was changed, and has since been removed");
  Snapshot node = MakeSnapshot(std::move(*reply->mutable_node()->mutable_inode()),
                               reply->revision(), reply->valid_ns());
  if (node->inode.names_size() == 1) {
    cache_.Remember(node->parent(), node->inode.names(0).name(), node);
  } else if (!node->inode.names().empty()) {
    cache_.Remember(node);
  }
  return node;
}

}  // namespace pcache::client
