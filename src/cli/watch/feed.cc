#include "cli/watch/feed.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <numeric>

#include "base/slash_path.h"
#include "cli/cluster_report.h"
#include "cli/units.h"
#include "rpc/care_methods.h"
#include "rpc/daemon_methods.h"
#include "rpc/tracer.h"

namespace pcache::cli {
namespace {

constexpr size_t kMaxUntakenEvents = 1 << 20;

}  // namespace

Result<std::unique_ptr<TraceFeed>> TraceFeed::Open(const Session& session) {
  std::unique_ptr<TraceFeed> feed(new TraceFeed(session));
  feed->links_ = PCACHE_TRY(LinksOf(session));
  const bool mounted = session.mount().is_pcache();
  if (mounted) {
    const auto daemon = PCACHE_TRY(connect::ConnectDaemon(session.mount()));
    feed->mount_directory_ = PCACHE_TRY(daemon->Call(rpc::kDaemonStatus, {})).mount().directory();
    PCACHE_TRY(feed->Follow(daemon));
  }
  if (!session.is_cluster() || (mounted && !session.access().access_key().empty())) return feed;
  const auto map = session.view().map();
  for (const pb::Worker& worker : map->message().workers()) {
    if (!worker.up() || (mounted && worker.id() != session.access().worker())) continue;
    // The pointer owns nothing, since the view outlives the feed.
    const Status followed =
        feed->Follow({std::shared_ptr<void>(), &session.view().worker(worker.id())});
    if (!followed) return Wrap(followed.error(), "worker " + NameOf(worker));
  }
  return feed;
}

Status TraceFeed::Follow(std::shared_ptr<rpc::Channel> source) {
  pb::TraceRequest request;
  request.set_from(PCACHE_TRY(source->Call(rpc::kTrace, request)).next());
  followers_.push_back(std::make_unique<Periodic>(
      "trace", [this, source = std::move(source), request]() mutable -> Duration {
        Result<pb::TraceReply> reply = source->Call(rpc::kTrace, request);
        if (!reply) return 500ms;  // It may be on its way back.
        request.set_from(reply->next());
        Add(*std::move(reply));
        return {};
      }));
  return {};
}

void TraceFeed::Add(pb::TraceReply reply) {
  for (pb::TraceEvent& event : *reply.mutable_events()) {
    const auto link = std::ranges::find(links_, event.link(), &pb::Link::id);
    if (link != links_.end() && !event.path().empty()) {
      event.set_path(
          session_.Display(ChildPath(link->path().empty() ? "/" : link->path(), event.path())));
    } else if (event.path().starts_with('/')) {
      event.set_path(ChildPath(mount_directory_, PathBelow(event.path(), "/")));
    }
  }
  const std::scoped_lock lock(mutex_);
  const bool room = batch_.events.size() < kMaxUntakenEvents;
  batch_.dropped += reply.dropped() + (room ? 0 : reply.events_size());
  if (room) std::ranges::move(*reply.mutable_events(), std::back_inserter(batch_.events));
}

TraceFeed::Batch TraceFeed::Take() {
  const std::scoped_lock lock(mutex_);
  return std::exchange(batch_, {});
}

Duration TimeOf(const pb::TraceEvent& event) {
  return HopTotals{rpc::HopTimesOf(event.hop_ns())}.total();
}

uint64_t BytesReadBy(const pb::TraceEvent& event) {
  return event.operation() == "write" ? 0 : event.length();
}

void HopTotals::Add(const pb::TraceEvent& event) {
  std::ranges::transform(times, rpc::HopTimesOf(event.hop_ns()), times.begin(), std::plus());
}

Duration HopTotals::total() const {
  return std::accumulate(times.begin(), times.end(), Duration());
}

Hop HopTotals::largest() const {
  return static_cast<Hop>(std::ranges::max_element(times) - times.begin());
}

unsigned HopTotals::PercentIn(Hop hop) const {
  return total() > 0s ? Percent(times.at(std::to_underlying(hop)).count(), total().count()) : 0;
}

std::string HopTotals::Describe() const {
  std::vector<std::string> parts;
  for (HopTotals left = *this; left.total() > 0s;
       left.times.at(std::to_underlying(left.largest())) = {}) {
    const Hop hop = left.largest();
    if (PercentIn(hop) > 0)
      parts.push_back(fmt::format("{} {}%", kHopNames.at(std::to_underlying(hop)), PercentIn(hop)));
  }
  return fmt::to_string(fmt::join(parts, ", "));
}

Json HopTotals::ToJson() const {
  Json json = Json::Object();
  for (size_t hop = 0; hop < kHopCount; ++hop) json.Set(kHopNames.at(hop), times.at(hop).count());
  return json;
}

}  // namespace pcache::cli
