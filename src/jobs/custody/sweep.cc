#include "jobs/custody/sweep.h"

#include <algorithm>
#include <atomic>
#include <map>
#include <mutex>

#include "base/slash_path.h"
#include "dataset/names.h"
#include "jobs/datasets/stored_paths.h"
#include "rpc/dataset_methods.h"

namespace pcache::jobs {
namespace {

constexpr size_t kSweepThreads = 4;
constexpr size_t kFilesPerMeasure = 256;

using BatchVisitor = std::function<Status(std::span<const WalkEntry>)>;
using TimeOfRule = int64_t (pb::Rule::*)() const;

bool IsOverruled(const pb::Rule& rule, std::span<const pb::Rule> all, TimeOfRule time,
                 std::string_view path) {
  return rule.dataset().empty() && std::ranges::any_of(all, [&](const pb::Rule& other) {
           return other.dataset().empty() && (other.*time)() != 0 &&
                  other.path().size() > rule.path().size() && IsAtOrUnder(path, other.path());
         });
}

// Goes on past a failure, and returns the first. A path that does not exist has nothing to sweep.
Status WalkRule(client::Client& client, const pb::Rule& rule, size_t batch,
                const BatchVisitor& visit) {
  std::vector<std::string> tops = {rule.path()};
  if (!rule.dataset().empty()) {
    StoredPaths stored(client, "");
    Status found = stored.Add(fmt::format("/{}/{}", dataset::kDirectoryName, rule.dataset()));
    if (Is(found, Code::kNotFound)) return {};
    PCACHE_TRY(std::move(found));
    tops = stored.paths();
  } else {
    // A symbolic link must not lead a sweep to files that the rule does not name.
    for (std::string_view path = rule.path(); path != "/"; path = ParentPath(path)) {
      const auto node = client.Resolve(path, /*follow=*/false);
      if (Is(node, Code::kNotFound) || Is(node, Code::kNotDirectory) ||
          S_ISLNK(PCACHE_TRY(node).attributes.mode))
        return {};
    }
  }
  std::mutex mutex;
  Status outcome;
  Walk walk(client,
            {.files = visit,
             .failure =
                 [&](const std::string& path, const Error& error) {
                   const std::scoped_lock lock(mutex);
                   if (outcome) outcome = Wrap(error, path);
                 },
             .batch = batch},
            kSweepThreads);
  for (std::string& top : tops) PCACHE_TRY(walk.Add(std::move(top)));
  PCACHE_TRY(walk.Finish());
  return outcome;
}

Status ForEachCached(
    client::Client& client, const pb::Rule& rule,
    const std::function<Status(const WalkEntry&, const client::Residency&)>& visit) {
  return WalkRule(client, rule, kFilesPerMeasure,
                  [&](std::span<const WalkEntry> entries) -> Status {
                    std::vector<const WalkEntry*> files;
                    std::vector<client::NodeRef> refs;
                    for (const WalkEntry& entry : entries) {
                      if (!entry.node.is_file()) continue;
                      files.push_back(&entry);
                      refs.push_back(entry.node.ref);
                    }
                    const auto measured = PCACHE_TRY(client.GetResidency(refs));
                    for (size_t i = 0; i < files.size(); ++i) {
                      if (measured[i].cached_bytes > 0) PCACHE_TRY(visit(*files[i], measured[i]));
                    }
                    return {};
                  });
}

bool MayLeave(const client::Residency& residency) {
  return !residency.pinned && residency.dirty_bytes == 0;
}

// Evicts what was last used before `until`, and of what was used then, about `bytes`.
Status EvictColdest(client::Client& client, const pb::Rule& rule, uint32_t until, int64_t bytes) {
  std::atomic<int64_t> left = bytes;
  return ForEachCached(
      client, rule, [&](const WalkEntry& file, const client::Residency& held) -> Status {
        if (!MayLeave(held) || held.used_at > until) return {};
        if (held.used_at == until && left.fetch_sub(static_cast<int64_t>(held.cached_bytes)) <= 0)
          return {};
        PCACHE_TRY(client.Evict(file.node.ref));
        return {};
      });
}

}  // namespace

Status SweepCache(client::Client& client, const pb::Rule& rule, std::span<const pb::Rule> all) {
  const int64_t now_ns = SystemClock().NowNs();
  std::mutex mutex;
  uint64_t total = 0;
  std::map<uint32_t, uint64_t>
      evictable;  // By the time of use, so that memory does not grow with the files.
  PCACHE_TRY(ForEachCached(
      client, rule, [&](const WalkEntry& file, const client::Residency& held) -> Status {
        // A use is dated to the second, and may have been at its end.
        const Duration idle = Duration(now_ns) - std::chrono::seconds(held.used_at + int64_t{1});
        if (MayLeave(held) && rule.evict_after_ns() != 0 && idle.count() > rule.evict_after_ns() &&
            !IsOverruled(rule, all, &pb::Rule::evict_after_ns, file.path)) {
          PCACHE_TRY(client.Evict(file.node.ref));
          return {};
        }
        const std::scoped_lock lock(mutex);
        total += held.cached_bytes;
        if (MayLeave(held)) evictable[held.used_at] += held.cached_bytes;
        return {};
      }));
  if (rule.cache_bytes() == 0 || total <= rule.cache_bytes() || evictable.empty()) return {};
  uint64_t excess = total - rule.cache_bytes();
  auto last = evictable.begin();
  for (; last->second < excess && std::next(last) != evictable.end(); ++last)
    excess -= last->second;
  return EvictColdest(client, rule, last->first, static_cast<int64_t>(excess));
}

Status ForEachExpiredFile(client::Client& client, const pb::Rule& rule,
                          std::span<const pb::Rule> all,
                          const std::function<Status(const WalkEntry&)>& act) {
  const int64_t before_ns = SystemClock().NowNs() - rule.delete_after_ns();
  return WalkRule(client, rule, 1, [&](std::span<const WalkEntry> files) {
    const WalkEntry& file = files.front();
    const client::Attributes& times = file.node.attributes;
    // A file that was copied here with an old mtime is still new.
    const bool expired =
        std::max(client::SinceEpochNs(times.mtime), client::SinceEpochNs(times.ctime)) < before_ns;
    return expired && !IsOverruled(rule, all, &pb::Rule::delete_after_ns, file.path) ? act(file)
                                                                                     : Status();
  });
}

Result<std::vector<pb::DatasetVersion>> ExpiredVersions(client::Client& client,
                                                        const pb::Rule& rule) {
  const int64_t before_ns = SystemClock().NowNs() - rule.delete_after_ns();
  std::vector<pb::DatasetVersion> expired;
  pb::ListVersionsRequest request;
  request.set_name(rule.dataset());
  while (true) {
    const auto listed = client.master().Call(rpc::kListVersions, request);
    if (Is(listed, Code::kNotFound)) return expired;
    if (!listed) return std::unexpected(listed.error());
    for (const pb::DatasetVersion& version : listed->versions()) {
      request.set_after(version.number());
      const auto& tags = listed->dataset().tags();
      const bool tagged = std::any_of(tags.begin(), tags.end(), [&](const auto& tag) {
        return tag.second == version.number();
      });
      if (!tagged && version.created_ns() < before_ns) expired.push_back(version);
    }
    if (!listed->more()) return expired;
  }
}

}  // namespace pcache::jobs
