#include "cli/daemon/link_origins.h"

namespace pcache::cli {

origin::Address AddressOf(const pb::Link& link) {
  return {.url = link.url(),
          .endpoint = link.endpoint(),
          .region = link.region(),
          .credentials = link.credentials(),
          .addressing = link.addressing(),
          .provider = link.provider()};
}

pb::DaemonStatus::Origin ToMessage(const origin::Health& health) {
  pb::DaemonStatus::Origin message;
  message.set_reachable(health.reachable);
  message.set_last_error(health.last_error);
  if (health.preconditions != origin::Preconditions::kUntested) {
    message.set_preconditions(health.preconditions == origin::Preconditions::kEnforced
                                  ? pb::DaemonStatus::Origin::ENFORCED
                                  : pb::DaemonStatus::Origin::EMULATED);
  }
  message.set_requests(health.requests);
  message.set_retries(health.retries);
  message.set_bytes_read(health.bytes_read);
  message.set_bytes_written(health.bytes_written);
  return message;
}

Result<std::shared_ptr<origin::Origin>> LinkOrigins::Open(const pb::Link& link) {
  const origin::Address address = AddressOf(link);
  const std::scoped_lock lock(mutex_);
  const auto found = opened_.find(link.id());
  if (found != opened_.end() && found->second.address == address) return found->second.origin;
  std::shared_ptr<origin::Origin> origin = PCACHE_TRY(origin::Open(address, memory_bytes_));
  opened_[link.id()] = {address, origin};
  return origin;
}

pb::OriginStatus LinkOrigins::Report() {
  pb::OriginStatus status;
  const std::scoped_lock lock(mutex_);
  for (const auto& [link, opened] : opened_) {
    (*status.mutable_links())[link] = ToMessage(opened.origin->health());
  }
  return status;
}

origin::Resolver LinkOrigins::ResolverFor(cluster::View& view) {
  return [this, &view](LinkId id) -> Result<std::shared_ptr<origin::Origin>> {
    std::shared_ptr<const cluster::Map> map = view.map();
    if (map->FindLink(id) == nullptr) map = PCACHE_TRY(view.Refresh());
    const pb::Link* link = map->FindLink(id);
    if (link == nullptr) return Fail(Code::kNotFound, "the link has been removed");
    return Open(*link);
  };
}

}  // namespace pcache::cli
