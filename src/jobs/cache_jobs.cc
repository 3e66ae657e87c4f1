#include "jobs/cache_jobs.h"

#include <algorithm>
#include <set>
#include <unordered_set>

#include "base/cancel.h"
#include "base/slash_path.h"
#include "client/datasets/tree.h"
#include "jobs/datasets/stored_paths.h"
#include "jobs/scope.h"
#include "jobs/walk.h"
#include "rpc/job_methods.h"

namespace pcache::jobs {
namespace {

// Small files and listings cost a round trip to the origin each, so many go at once.
constexpr size_t kJobThreads = 48;
// Each of these failures has outlasted the retries, and a million files would take days to fail.
constexpr size_t kMaxUnavailable = kJobThreads;
// A large file is warmed in steps, so that its progress shows.
constexpr uint64_t kWarmStepBytes = 256 * kMiB;

class CacheJob {
 public:
  CacheJob(client::Client& client, const pb::Job& job, Tally& tally)
      : client_(client), job_(job), tally_(tally), stored_(client, job.scope()) {}

  Status Warm(bool pin) {
    const uint64_t needed_bytes = PCACHE_TRY(Measure());
    const uint64_t capacity_bytes = PCACHE_TRY(client_.GetSpace()).capacity_bytes;
    if (needed_bytes > capacity_bytes) {
      return Fail(
          Code::kNoSpace,
          "no room: it takes {} MiB, and the cache holds {} MiB; name a part of it, or start "
          "with a larger --cache-size",
          RoundUp(needed_bytes, kMiB) / kMiB, capacity_bytes / kMiB);
    }
    PCACHE_TRY(ForEachFile(
        [&](const WalkEntry& file) { return pin ? PinFile(file.node) : WarmFile(file.node); }));
    // In a crowded cache the last files may have displaced the first.
    if (pin || tally_.Read().failed() > 0) return {};
    return ForEachFile([&](const WalkEntry& file) { return CheckCached(file.node); });
  }

  Status Evict() {
    return ForEachFile([&](const WalkEntry& file) -> Status {
      const uint64_t freed_bytes = PCACHE_TRY(client_.Evict(file.node.ref));
      const uint64_t kept_bytes = PCACHE_TRY(ResidencyOf(file.node)).cached_bytes;
      tally_.AddDone(1, freed_bytes);
      tally_.Update(
          [&](auto& progress) { progress.set_kept_bytes(progress.kept_bytes() + kept_bytes); });
      return {};
    });
  }

  Status Unpin() {
    return ForEachFile([&](const WalkEntry& file) -> Status {
      PCACHE_TRY(client_.SetPinned(file.node.ref, false, 0));
      tally_.AddDone(1, file.node.attributes.data_bytes);
      return {};
    });
  }

  Status Refresh() {
    Walk walk(client_,
              {.directory = [&](const WalkEntry& entry) { return RefreshDirectory(entry.node); },
               .files = [&](std::span<const WalkEntry> files) -> Status {
                 tally_.AddDone(files.size(), 0);
                 return {};
               },
               .failure = std::bind_front(&CacheJob::NoteFailure, this),
               .batch = 1000,
               .scope = job_.scope()},
              kJobThreads);
    // A name that a refresh finds removed is news; one that was never there is a mistake.
    std::vector<bool> existed;
    PCACHE_TRY(ForEachPath([&](const std::string& path) -> Status {
      existed.push_back(Resolve(path).has_value());
      return {};
    }));
    std::set<std::string> refreshed;
    size_t next = 0;
    PCACHE_TRY(ForEachPath([&](const std::string& path) -> Status {
      const bool known = existed.at(next++);
      const auto node = Resolve(path);
      if (node && node->is_directory()) return walk.Add(path);
      // A file, or a name that may have just appeared, is known from the listings above it.
      if (const Status above = RefreshAbove(path, refreshed); !above) {
        NoteFailure(path, above.error());
        return {};
      }
      if (known && Is(Resolve(path), Code::kNotFound)) return {};
      return walk.Add(path);
    }));
    return walk.Finish();
  }

  [[nodiscard]] bool gave_up() const { return unavailable_ >= kMaxUnavailable; }

 private:
  Result<client::Node> Resolve(std::string_view path) {
    return ResolveWithin(client_, job_.scope(), path, /*follow=*/true);
  }

  // Over those that are in datasets, or else over the others.
  Status ForEachPath(const std::function<Status(const std::string&)>& act,
                     bool in_datasets = false) {
    pb::JobRef ref;
    ref.set_id(job_.id());
    for (uint32_t page = 0; page < job_.pages(); ++page) {
      ref.set_page(page);
      const pb::JobPaths paths = PCACHE_TRY(client_.master().Call(rpc::kGetJobPaths, ref));
      for (const std::string& path : paths.paths()) {
        if (Cancelled()) return Fail(Code::kInterrupted, "interrupted");
        if (stored_.IsInDatasets(path) == in_datasets) PCACHE_TRY(act(path));
      }
    }
    return {};
  }

  // A path that fails in one pass is not tried, or reported, in the next. Of a dataset, the files
  // are its objects.
  Status ForEachFile(const std::function<Status(const WalkEntry&)>& act) {
    Visitor visitor{.directory = [&](const WalkEntry& directory) -> Status {
                      if (HasFailed(directory.path)) return Fail(Code::kIo, "it failed before");
                      return {};
                    },
                    .files =
                        [&](std::span<const WalkEntry> files) {
                          return files.front().node.is_file() ? act(files.front()) : Status();
                        },
                    .failure = std::bind_front(&CacheJob::NoteFailure, this),
                    .follow_links = true,
                    .scope = job_.scope()};
    Walk walk(client_, visitor, kJobThreads);
    PCACHE_TRY(ForEachPath(
        [&](const std::string& path) { return HasFailed(path) ? Status() : walk.Add(path); }));
    PCACHE_TRY(walk.Finish());

    if (!std::exchange(found_objects_, true)) PCACHE_TRY(FindObjects());
    visitor.scope.clear();  // That has been seen to.
    Walk objects(client_, std::move(visitor), kJobThreads);
    for (const std::string& path : stored_.paths()) {
      if (!HasFailed(path)) PCACHE_TRY(objects.Add(path));
    }
    return objects.Finish();
  }

  Status FindObjects() {
    const auto add = [&](const std::string& path) {
      Status added = stored_.Add(path);
      if (added || Cancelled()) return added;
      NoteFailure(path, added.error());
      return Status();
    };
    return ForEachPath(add, /*in_datasets=*/true);
  }

  bool HasFailed(const std::string& path) {
    const std::scoped_lock lock(mutex_);
    return failed_paths_.contains(path);
  }

  void NoteFailure(const std::string& path, const Error& error) {
    static constexpr size_t kMaxRemembered = 10'000;
    const std::scoped_lock lock(mutex_);
    if (failed_paths_.contains(path)) return;
    if (failed_paths_.size() < kMaxRemembered) failed_paths_.insert(path);
    if (error.code == Code::kUnavailable || error.code == Code::kUnreachable) ++unavailable_;
    tally_.AddFailure(path, error);
  }

  // Counts the work, and returns a lower bound on the room that it needs.
  Result<uint64_t> Measure() {
    std::atomic<uint64_t> needed_bytes = 0;
    PCACHE_TRY(ForEachFile([&](const WalkEntry& file) -> Status {
      const client::Attributes& attributes = file.node.attributes;
      // A file that is reached through a link may be met again under another name.
      if (file.node.ref.name == LastName(file.path) && attributes.nlink <= 1) {
        needed_bytes += attributes.data_bytes;
      }
      tally_.Update([&](auto& progress) {
        progress.set_total_files(progress.total_files() + 1);
        progress.set_total_bytes(progress.total_bytes() + attributes.size);
      });
      return {};
    }));
    tally_.Update([](auto& progress) { progress.set_counted(true); });
    return needed_bytes.load();
  }

  Result<client::Residency> ResidencyOf(const client::Node& file) {
    return PCACHE_TRY(client_.GetResidency({&file.ref, 1})).at(0);
  }

  Status WarmFile(const client::Node& file) {
    const uint64_t size = file.attributes.size;
    for (uint64_t offset = 0; offset < size; offset += kWarmStepBytes) {
      const ByteRange step{.offset = offset, .length = std::min(kWarmStepBytes, size - offset)};
      PCACHE_TRY(client_.Warm(file.ref, step, job_.replicas()));
      tally_.AddDone(0, step.length);
    }
    tally_.AddDone(1, 0);
    return {};
  }

  // Pinned first, so that its start is not evicted while its end is fetched.
  Status PinFile(const client::Node& file) {
    const bool was_pinned = PCACHE_TRY(ResidencyOf(file)).pinned;
    PCACHE_TRY(client_.SetPinned(file.ref, true, job_.replicas()));
    Status warmed = WarmFile(file);
    if (Is(warmed, Code::kNoSpace) && !was_pinned)
      PCACHE_TRY(client_.SetPinned(file.ref, false, 0));
    return warmed;
  }

  Status CheckCached(const client::Node& file) {
    const client::Residency residency = PCACHE_TRY(ResidencyOf(file));
    if (residency.cached_bytes >= residency.data_bytes) return {};
    return Fail(Code::kNoSpace,
                "no room: it did not stay in the cache; unpin or evict something, or start with a "
                "larger --cache-size");
  }

  Status RefreshDirectory(const client::Node& directory) {
    PCACHE_TRY(client_.Refresh(directory.ref));
    tally_.Update([](auto& progress) { progress.set_directories(progress.directories() + 1); });
    return {};
  }

  // Refreshes the nearest directory above `path` that is known to exist.
  Status RefreshAbove(std::string_view path, std::set<std::string>& refreshed) {
    while (path != "/") {
      path = ParentPath(path);
      const auto parent = Resolve(path);
      if (Is(parent, Code::kNotFound) || Is(parent, Code::kNotDirectory)) continue;
      if (!PCACHE_TRY(parent).is_directory()) continue;
      return refreshed.emplace(path).second ? RefreshDirectory(*parent) : Status();
    }
    return {};
  }

  client::Client& client_;
  const pb::Job& job_;
  Tally& tally_;
  StoredPaths stored_;
  bool found_objects_ = false;
  std::atomic<size_t> unavailable_ = 0;
  std::mutex mutex_;
  std::unordered_set<std::string> failed_paths_;  // Guarded by mutex_.
};

Status PerformKind(CacheJob& work, pb::Job::Kind kind) {
  switch (kind) {
    case pb::Job::WARM:
      return work.Warm(/*pin=*/false);
    case pb::Job::PIN:
      return work.Warm(/*pin=*/true);
    case pb::Job::EVICT:
      return work.Evict();
    case pb::Job::UNPIN:
      return work.Unpin();
    case pb::Job::REFRESH:
      return work.Refresh();
    default:
      return Fail(Code::kUnsupported, "this version of PCache does not know that kind of job");
  }
}

}  // namespace

Status Perform(client::Client& client, const pb::Job& job, Tally& tally) {
  const std::unique_ptr<client::Client> with_datasets = client::WithDatasets(client);
  CacheJob work(*with_datasets, job, tally);
  const CancelScope patience([&] { return work.gave_up(); });
  Status performed = PerformKind(work, job.kind());
  if (!work.gave_up()) return performed;
  return Fail(Code::kUnavailable,
              "stopped early, as the origin or a server is unavailable; run it again later");
}

}  // namespace pcache::jobs
