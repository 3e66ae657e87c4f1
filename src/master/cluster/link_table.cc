#include "master/cluster/link_table.h"

#include "base/cancel.h"
#include "master/listing/page.h"
#include "store/prefixed_store.h"

namespace pcache::master {

LinkTable::LinkTable(const ClusterOptions& options, std::shared_ptr<store::Store> store,
                     Registry& registry, const std::atomic<bool>& leading)
    : options_(options),
      store_(std::move(store)),
      registry_(registry),
      leading_(leading),
      pages_(std::make_shared<PageCache>(options.memory_bytes / 2)) {}

template <typename Key, typename T>
std::shared_ptr<LinkTable::Slot<T>> LinkTable::SlotOf(Slots<Key, T>& slots, const Key& key) {
  const std::scoped_lock lock(mutex_);
  auto& slot = slots[key];
  if (!slot) slot = std::make_shared<Slot<T>>();
  return slot;
}

Result<std::shared_ptr<ServedLink>> LinkTable::Get(LinkId id) {
  if (registry_.cached()->FindLink(id) == nullptr &&
      PCACHE_TRY(registry_.Read())->FindLink(id) == nullptr) {
    return Fail(Code::kStale, "the link has been removed");
  }
  const auto slot = SlotOf(links_, id);
  std::shared_ptr<ServedLink> previous;  // Stopped after the lock is released.
  const std::scoped_lock lock(slot->mutex);
  // Read under the lock, so that settings only ever move forward.
  const RollPtr roll = registry_.cached();
  const pb::Link* link = roll->FindLink(id);
  if (link == nullptr) return Fail(Code::kStale, "the link has been removed");
  if (!slot->value || slot->value->link.SerializeAsString() != link->SerializeAsString()) {
    previous = slot->value;
    slot->value = PCACHE_TRY(Serve(*link, previous.get()));
  }
  return slot->value;
}

Result<std::shared_ptr<ServedLink>> LinkTable::Serve(const pb::Link& link,
                                                     const ServedLink* previous) {
  auto served = std::make_shared<ServedLink>();
  served->link = link;
  served->origin = previous != nullptr && ReachOriginAlike(previous->link, link)
                       ? previous->origin
                       : PCACHE_TRY(options_.open_origin(link));
  served->store = PCACHE_TRY(StoreOf(link));
  served->master = PCACHE_TRY(Start(
      {.link = link,
       .lease_ttl = options_.lease_ttl,
       .clock = options_.clock,
       .pages = pages_,
       .leading = &leading_},
      *served->store, [&](LinkId) { return served->origin; }, served->dispatcher));
  return served;
}

void LinkTable::Reconcile() {
  const RollPtr roll = registry_.cached();
  Slots<LinkId, ServedLink> removed;  // Stopped after the lock is released.
  {
    const std::scoped_lock lock(mutex_);
    for (const auto& [id, slot] : links_) {
      if (roll->FindLink(id) == nullptr) removed.emplace(id, slot);
    }
    std::erase_if(links_, [&](const auto& each) { return removed.contains(each.first); });
  }
  for (const pb::Link& link : roll->map.links()) {
    // Whoever uses the link is told why it does not start.
    if (!Cancelled()) std::ignore = Get(link.id());
  }
}

Status LinkTable::Check(const pb::Link& link) {
  PCACHE_TRY(PCACHE_TRY(options_.open_origin(link))->Check());
  // A client takes kUnreachable to mean that this master is cut off, and tries on for long.
  if (auto store = StoreAt(link.store()); !store) {
    return Fail(Code::kInvalid, "{}", store.error().message);
  }
  return {};
}

Result<std::unique_ptr<store::Store>> LinkTable::StoreOf(const pb::Link& link) {
  return store::NewPrefixedStore(PCACHE_TRY(StoreAt(link.store())), 'l' + BigEndian(link.id()));
}

Result<std::shared_ptr<store::Store>> LinkTable::StoreAt(const std::string& url) {
  if (url.empty() || url == options_.store_url) return store_;
  const auto slot = SlotOf(shards_, url);
  const std::scoped_lock lock(slot->mutex);
  if (!slot->value) slot->value = PCACHE_TRY(options_.open_store(url));
  return slot->value;
}

bool ReachOriginAlike(const pb::Link& a, const pb::Link& b) {
  const auto address = [](const pb::Link& link) {
    return std::tie(link.url(), link.endpoint(), link.region(), link.credentials(),
                    link.addressing(), link.provider());
  };
  return address(a) == address(b);
}

}  // namespace pcache::master
