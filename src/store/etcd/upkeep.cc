#include "store/etcd/upkeep.h"

#include <algorithm>

#include "base/log.h"

namespace pcache::store::etcd {
namespace {

// History only lets a server that was cut off catch up without loading its copy again.
constexpr Duration kUsualHistory = 1min;
constexpr Duration kShortHistory = 5s;
constexpr Duration kBetweenSamples = 1s;
// Members spend at most one part in this many on defragmentation.
constexpr int kDefragmentationRest = 10;

}  // namespace

Status Upkeep::Run() {
  const std::unique_lock lock(mutex_, std::try_to_lock);
  if (!lock) return {};
  return Forgive(Tend(), "look after");
}

Status Upkeep::Tend() {
  std::vector<Member> members = PCACHE_TRY(Survey());
  const std::vector<pb::Alarm> alarms = PCACHE_TRY(SpaceAlarms(members));
  const auto is_nearly_full = [](const Member& member) {
    return Gauge::IsNearlyFull(member.usage);
  };
  const bool stuck = !alarms.empty() || std::ranges::any_of(members, is_nearly_full);

  PCACHE_TRY(Forgive(Compact(members, stuck), "compact"));
  if (stuck) members = PCACHE_TRY(Survey());
  // A member is away while it defragments, and the quorum may need every one that is left.
  if (members.size() == client_.members() || !alarms.empty()) {
    const bool urgent = !alarms.empty() || std::ranges::any_of(members, is_nearly_full);
    PCACHE_TRY(Forgive(Defragment(std::move(members), urgent), "defragment"));
  }
  PCACHE_TRY(Disarm(alarms));
  if (stuck) PCACHE_TRY(gauge_.Measure());
  return {};
}

// Those that answer; at least one.
Result<std::vector<Upkeep::Member>> Upkeep::Survey() {
  std::vector<Member> members;
  Error trouble;
  for (size_t index = 0; index < client_.members(); ++index) {
    const Result<pb::StatusReply> status = client_.StatusOf(index);
    if (Is(status, Code::kInterrupted)) return std::unexpected(status.error());
    if (status) {
      members.push_back({index, *status, gauge_.UsageOf(*status)});
    } else {
      trouble = status.error();
    }
  }
  if (members.empty()) return Wrap(trouble, "no etcd member tells its status");
  return members;
}

Result<std::vector<pb::Alarm>> Upkeep::SpaceAlarms(const std::vector<Member>& members) {
  std::vector<pb::Alarm> alarms;
  // Listing them goes through the Raft log.
  if (std::ranges::all_of(members,
                          [](const Member& each) { return each.status.errors().empty(); })) {
    return alarms;
  }
  const pb::AlarmReply reply = PCACHE_TRY(client_.Alarm({}));
  for (const pb::Alarm& alarm : reply.alarms()) {
    if (alarm.kind() == pb::Alarm::NO_SPACE) alarms.push_back(alarm);
  }
  return alarms;
}

Status Upkeep::Compact(const std::vector<Member>& members, bool urgent) {
  const Member& newest = *std::ranges::max_element(
      members, {}, [](const Member& member) { return member.status.header().revision(); });
  const auto& [used_bytes, quota_bytes] = newest.usage;
  const Instant now = Now();
  if (samples_.empty() || now - samples_.back().time >= kBetweenSamples) {
    samples_.push_back({now, newest.status.header().revision()});
  }

  const Duration history = used_bytes < quota_bytes / 2 ? kUsualHistory : kShortHistory;
  while (samples_.size() > 1 && samples_[1].time <= now - history) samples_.pop_front();
  pb::CompactRequest request;
  if (urgent || (quota_bytes != 0 && used_bytes >= quota_bytes / 4 * 3)) {
    request.set_revision(newest.status.header().revision());
    request.set_physical(urgent);
  } else if (std::max(samples_.front().time, compacted_at_) <= now - history) {
    request.set_revision(samples_.front().revision);
  }
  if (request.revision() <= compacted_) return {};

  Status done = client_.Compact(newest.index, request);
  if (!done && !Is(done, Code::kStale)) return done;  // kStale: someone else already has.
  compacted_ = request.revision();
  compacted_at_ = now;
  return {};
}

// etcd reuses free pages, so this pays only when a file nears the quota, which counts them too.
// When writes have stopped, so has etcd's count of free pages, and it takes a try to find out.
Status Upkeep::Defragment(std::vector<Member> members, bool urgent) {
  const Instant began = Now();
  if (began < next_defragmentation_) return {};
  const bool try_all = urgent && compacted_ != defragmented_;
  std::erase_if(members, [&](const Member& member) {
    const auto& [used_bytes, quota_bytes] = member.usage;
    const uint64_t file_bytes = member.status.file_bytes();
    const bool pays =
        file_bytes >= quota_bytes / 10 * 8 && file_bytes >= used_bytes + quota_bytes / 10;
    return !try_all && !(pays && quota_bytes != 0);
  });
  std::ranges::stable_partition(members, [](const Member& member) {
    return member.status.leader() != member.status.header().member_id();
  });

  Status done;
  for (const Member& member : members) {
    done = client_.Defragment(member.index);
    if (!done) break;
    LogInfo("defragmented the etcd member {}, whose file had {} MiB",
            client_.endpoint(member.index), member.status.file_bytes() / kMiB);
    if (!urgent) break;
  }
  if (done && try_all) defragmented_ = compacted_;
  next_defragmentation_ = began + (Now() - began) * kDefragmentationRest;
  return done;
}

Status Upkeep::Disarm(const std::vector<pb::Alarm>& alarms) {
  if (alarms.empty()) return {};
  for (const Member& member : PCACHE_TRY(Survey())) {
    const uint64_t quota_bytes = member.usage.quota_bytes;
    if (quota_bytes != 0 && member.status.file_bytes() >= quota_bytes / 20 * 19) return {};
  }
  for (const pb::Alarm& alarm : alarms) {
    pb::AlarmRequest request;
    request.set_action(pb::AlarmRequest::DISARM);
    request.set_member_id(alarm.member_id());
    request.set_kind(alarm.kind());
    PCACHE_TRY(client_.Alarm(request));
  }
  LogInfo("etcd has room again, and its space alarm is cleared");
  return {};
}

Status Upkeep::Forgive(Status status, std::string_view attempt) {
  if (!Is(status, Code::kDenied)) return status;
  if (!std::exchange(warned_, true)) {
    LogWarning("PCache's user may not {} etcd; give it the root role, or do that yourself",
               attempt);
  }
  return {};
}

}  // namespace pcache::store::etcd
