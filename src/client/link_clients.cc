#include "client/link_clients.h"

#include <algorithm>

namespace pcache::client {
namespace {

// Few links are in heavy use at once, so each may have more than an even share of memory.
constexpr int kMaxMemoryShares = 4;
constexpr Duration kLinkWatchInterval = 250ms;

std::vector<LinkId> LinkIdsOf(const cluster::Map& map) {
  std::vector<LinkId> ids;
  for (const pb::Link& link : map.message().links()) ids.push_back(link.id());
  return ids;
}

}  // namespace

LinkClients::LinkClients(cluster::View& view, rpc::Channel& workers, const Options& options)
    : view_(view),
      workers_(workers),
      options_(options),
      announced_(LinkIdsOf(*view.map())),
      watcher_("links", [this] {
        NoticeNewLinks();
        return kLinkWatchInterval;
      }) {}

Result<LinkClient*> LinkClients::Get(LinkId link) {
  std::unique_lock lock(mutex_);
  Attached& attached = attached_.try_emplace(link, view_.master(), link).first->second;
  lock.unlock();
  if (LinkClient* client = attached.client) return client;

  const std::scoped_lock connecting(attached.connecting);
  if (!attached.owned) {
    const int shares = std::clamp(view_.map()->message().links_size(), 1, kMaxMemoryShares);
    Options options = options_;
    options.memory_bytes /= shares;
    attached.owned = PCACHE_TRY(Connect(attached.master, workers_, options));
    attached.subscription =
        attached.owned->Subscribe([this](const Change& change) { Announce(change); });
    attached.client = attached.owned.get();
  }
  return attached.owned.get();
}

std::vector<LinkClient*> LinkClients::Connected() {
  const auto map = view_.map();
  const std::scoped_lock lock(mutex_);
  std::vector<LinkClient*> clients;
  for (const auto& [link, attached] : attached_) {
    if (attached.client != nullptr && map->FindLink(link) != nullptr) {
      clients.push_back(attached.client);
    }
  }
  return clients;
}

std::shared_ptr<const Skeleton> LinkClients::skeleton() {
  const auto map = view_.map();
  const std::scoped_lock lock(mutex_);
  if (!skeleton_ || skeleton_->version() < map->message().version()) {
    skeleton_ = std::make_shared<const Skeleton>(map->message());
  }
  return skeleton_;
}

Result<std::shared_ptr<const Skeleton>> LinkClients::FreshSkeleton() {
  PCACHE_TRY(view_.Refresh());
  return skeleton();
}

Client::Subscription LinkClients::Subscribe(std::function<void(const Change&)> listener) {
  const std::scoped_lock lock(listeners_mutex_);
  const auto added = listeners_.insert(listeners_.end(), std::move(listener));
  return {&*added, [this, added](const void* /*listener*/) {
            const std::scoped_lock relock(listeners_mutex_);
            listeners_.erase(added);
          }};
}

void LinkClients::Announce(const Change& change) {
  const std::scoped_lock lock(listeners_mutex_);
  for (const auto& listener : listeners_) listener(change);
}

void LinkClients::NoticeNewLinks() {
  std::vector<LinkId> current = LinkIdsOf(*view_.map());
  if (current == announced_) return;
  announced_ = std::move(current);
  Announce({.kind = Change::Kind::kEverything});
}

}  // namespace pcache::client
