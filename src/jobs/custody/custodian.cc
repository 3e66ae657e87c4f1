#include "jobs/custody/custodian.h"

#include <algorithm>
#include <atomic>
#include <map>
#include <mutex>

#include "base/cancel.h"
#include "base/log.h"
#include "base/lru_cache.h"
#include "base/periodic.h"
#include "base/thread_pool.h"
#include "client/datasets/tree.h"
#include "client/publisher.h"
#include "dataset/names.h"
#include "jobs/custody/sweep.h"
#include "jobs/runner.h"
#include "rpc/care_methods.h"
#include "rpc/dataset_methods.h"
#include "rpc/job_methods.h"
#include "rpc/worker_methods.h"

namespace pcache::jobs {
namespace {

constexpr Duration kRuleLookInterval = 1s;
// A sweep walks its whole tree, so large trees get fewer.
constexpr int kRestPerSweep = 20;
constexpr int kSweepsPerLifetime = 10;
constexpr Duration kLongestSweepPause = 1h;
constexpr Duration kWarmedMemory = 10min;
constexpr size_t kWarmingThreads = 32;
constexpr size_t kMaxVersionsPerRemoval = 100;

Duration PauseFor(int64_t lifetime_ns) {
  return std::clamp<Duration>(Duration(lifetime_ns) / kSweepsPerLifetime, kRuleLookInterval,
                              kLongestSweepPause);
}

std::string SubjectOf(const auto& rule) {
  return rule.dataset().empty() ? rule.path() : "the dataset " + rule.dataset();
}

class Custodian {
 public:
  Custodian(client::Client& client, std::function<void()> wake_runner)
      : client_(client::WithDatasets(client)), wake_runner_(std::move(wake_runner)) {}

 private:
  struct Schedule {
    Instant rested_at;
    Instant expiry_due;
    uint64_t cache_mark = 0;
  };

  Duration Look() {
    pb::ListRulesRequest request;
    request.set_take_readings(true);
    auto listed = client_->master().Call(rpc::kListRules, request);
    std::vector<pb::Rule> rules;
    if (listed) rules.assign(listed->rules().begin(), listed->rules().end());
    for (pb::Rule& rule : rules) rule.clear_usage();
    {
      // With no answer there are none, since a rule that deletes may have been removed.
      const std::scoped_lock lock(mutex_);
      rules_ = std::move(rules);
    }
    if (!listed) return kRuleLookInterval;
    for (const pb::Reading& reading : listed->readings()) {
      const Instant* warmed = warmed_.Find(reading.SerializeAsString());
      if (warmed != nullptr && Now() - *warmed < kWarmedMemory) continue;
      warmed_.Put(reading.SerializeAsString(), Now());
      warmer_.TrySubmit([this, reading] { Note("warming " + SubjectOf(reading), Warm(reading)); });
    }
    return kRuleLookInterval;
  }

  Duration SweepAll() {
    std::unique_lock lock(mutex_);
    const std::vector<pb::Rule> rules = rules_;
    lock.unlock();
    std::map<std::string, Schedule> schedules;
    for (const pb::Rule& rule : rules) {
      const std::string id = rule.SerializeAsString();
      Schedule& schedule = schedules[id] = schedules_[id];
      const Instant began = Now();
      if (began < schedule.rested_at) continue;
      const CancelScope withdrawn([&] { return !IsInForce(id); });
      Note("sweeping " + SubjectOf(rule), Sweep(rule, rules, schedule));
      schedule.rested_at = Now() + (kRestPerSweep * (Now() - began));
    }
    schedules_ = std::move(schedules);
    return kRuleLookInterval;
  }

  bool IsInForce(const std::string& id) {
    const std::scoped_lock lock(mutex_);
    return std::ranges::count(rules_, id, &pb::Rule::SerializeAsString) > 0;
  }

  Status Sweep(const pb::Rule& rule, std::span<const pb::Rule> all, Schedule& schedule) {
    Duration pause = Duration::max();
    for (const int64_t lifetime_ns : {rule.evict_after_ns(), rule.delete_after_ns()}) {
      if (lifetime_ns != 0) pause = std::min(pause, PauseFor(lifetime_ns));
    }
    const bool due = pause != Duration::max() && Now() >= schedule.expiry_due;
    if (due) schedule.expiry_due = Now() + pause;
    bool may_exceed_share = false;
    if (rule.cache_bytes() != 0) {
      const pb::WorkerStatus cache = PCACHE_TRY(client_->worker().Call(rpc::kWorkerStatus, {}));
      const uint64_t mark =
          cache.used_bytes() + cache.fetched_bytes() - cache.dirty_bytes() - cache.pinned_bytes();
      may_exceed_share = std::exchange(schedule.cache_mark, mark) != mark;
    }
    Status outcome;
    if (may_exceed_share || (due && rule.evict_after_ns() != 0))
      outcome = SweepCache(*client_, rule, all);
    if (!outcome) schedule.cache_mark = 0;
    if (!due || rule.delete_after_ns() == 0) return outcome;
    PCACHE_TRY(rule.dataset().empty() ? DeleteFiles(rule, all) : DeleteVersions(rule));
    return outcome;
  }

  Status DeleteFiles(const pb::Rule& rule, std::span<const pb::Rule> all) {
    std::atomic<uint64_t> deleted = 0;
    Status swept = ForEachExpiredFile(*client_, rule, all, [&](const WalkEntry& file) -> Status {
      const client::NodeRef& ref = file.node.ref;
      const client::NodeRef directory{.ino = ref.parent, .link = ref.link};
      Status removed = PCACHE_TRY(client_->PublisherAt(directory))->Expire(file.node, file.path);
      if (removed) ++deleted;
      const bool spared = Is(removed, Code::kConflict) || Is(removed, Code::kNotFound) ||
                          Is(removed, Code::kReadOnly);
      return spared ? Status() : removed;
    });
    if (deleted > 0) LogInfo("deleted {} expired files under {}", deleted.load(), rule.path());
    return swept;
  }

  Status DeleteVersions(const pb::Rule& rule) {
    const auto expired = PCACHE_TRY(ExpiredVersions(*client_, rule));
    if (expired.empty()) return {};
    const pb::JobList jobs = PCACHE_TRY(client_->master().Call(rpc::kListJobs, {}));
    const auto is_at_work = [&](const pb::Job& job) {
      return !rpc::HasEnded(job) && job.dataset().name() == rule.dataset();
    };
    if (std::ranges::any_of(jobs.jobs(), is_at_work)) return {};
    pb::DatasetRef ref;
    ref.set_name(rule.dataset());
    const std::string scope =
        PCACHE_TRY(client_->master().Call(rpc::kGetDataset, ref)).dataset().scope();
    pb::DatasetTask task;
    task.set_name(rule.dataset());
    for (const auto& version :
         std::span(expired).first(std::min(expired.size(), kMaxVersionsPerRemoval))) {
      task.add_numbers(version.number());
    }
    PCACHE_TRY(SubmitOnDataset(client_->master(), pb::Job::REMOVE_DATASET, {&scope, 1}, task));
    LogInfo("removing {} expired versions of the dataset {}", task.numbers_size(), rule.dataset());
    wake_runner_();
    return {};
  }

  // What would take more than half of the cache would push out more than it is worth.
  Status Warm(const pb::Reading& reading) {
    const uint64_t room = PCACHE_TRY(client_->GetSpace()).capacity_bytes / 2;
    return reading.dataset().empty() ? WarmDirectory(reading.path(), room)
                                     : WarmVersion(reading, room);
  }

  Status WarmVersion(const pb::Reading& reading, uint64_t room) {
    pb::DatasetRef ref;
    ref.set_name(reading.dataset());
    ref.set_version(fmt::format("v{}", reading.number()));
    if (PCACHE_TRY(client_->master().Call(rpc::kGetDataset, ref)).version().bytes() > room)
      return {};
    const std::string path =
        fmt::format("/{}/{}/{}", dataset::kDirectoryName, ref.name(), ref.version());
    PCACHE_TRY(Submit(client_->master(), pb::Job::WARM, {&path, 1}));
    wake_runner_();
    return {};
  }

  // Not the directories in it, which may be the whole bucket.
  Status WarmDirectory(const std::string& path, uint64_t room) {
    const client::NodeRef directory = PCACHE_TRY(client_->Resolve(path, /*follow=*/false)).ref;
    uint64_t bytes = 0;
    PCACHE_TRY(ForEachFileIn(directory, [&](const client::Node& file) {
      bytes += file.attributes.data_bytes;
      return Status();
    }));
    if (bytes > room) return {};
    ThreadPool fetchers("auto-warm", kWarmingThreads, kWarmingThreads);
    PCACHE_TRY(ForEachFileIn(directory, [&](const client::Node& file) {
      // Whoever reads the file finds out what is wrong with it.
      return fetchers.Submit(
          [this, file] { std::ignore = client_->Warm(file.ref, {0, file.attributes.size}, 0); });
    }));
    PCACHE_TRY(fetchers.Drain());
    LogInfo("warmed {}, which a job has begun to read", path);
    return {};
  }

  Status ForEachFileIn(const client::NodeRef& directory,
                       const std::function<Status(const client::Node&)>& act) {
    for (std::string after;;) {
      const auto page = PCACHE_TRY(client_->ReadDirectory(directory, after, /*with_state=*/false));
      for (const client::Node& node : page.nodes) {
        if (node.is_file()) PCACHE_TRY(act(node));
      }
      if (!page.more) return {};
      after = page.nodes.back().ref.name;
    }
  }

  static void Note(std::string_view work, const Status& outcome) {
    if (!outcome && !Cancelled()) LogWarning("{}: {}", work, outcome.error().message);
  }

  const std::unique_ptr<client::Client> client_;
  const std::function<void()> wake_runner_;
  std::mutex mutex_;
  std::vector<pb::Rule> rules_;                    // Guarded by mutex_.
  LruCache<std::string, Instant> warmed_{16'384};  // The looker's own.
  std::map<std::string, Schedule> schedules_;      // The sweeper's own.
  ThreadPool warmer_{"readings", 2, 4096};
  Periodic looker_{"rules", [this] { return Look(); }};
  Periodic sweeper_{"sweeps", [this] { return SweepAll(); }};
};

}  // namespace

std::shared_ptr<void> StartCustodian(client::Client& client, std::function<void()> wake_runner) {
  return std::make_shared<Custodian>(client, std::move(wake_runner));
}

}  // namespace pcache::jobs
