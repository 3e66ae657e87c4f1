#include "client/datasets/loader.h"

#include <algorithm>

#include "base/cancel.h"
#include "base/log.h"
#include "rpc/worker_methods.h"

namespace pcache::client {
namespace {

// Together they keep all of a worker's connections busy, yet packs arrive in order.
constexpr size_t kLoaderThreads = 4;
constexpr uint64_t kBytesPerLoad = 64 * kMiB;
constexpr size_t kMaxQueuedPackHints = 1024;
// Someone else's archive can be of any size, and one miss does not justify all of it.
constexpr uint64_t kMaxBytesLoadedOnMiss = 2 * kGiB;
constexpr Duration kFitLifetime = 30s;

// A borrowed object joins the cache's residents, which one that is only passing through must not.
constexpr Duration kPassingTime = 10s;

// Threads reorder reads a little, and each file has a header.
constexpr uint64_t kRunSlackBytes = 256 * kKiB;
constexpr uint32_t kConvincingMisses = 8;
constexpr uint64_t kRunAheadBytes = 32 * kMiB;

// An eighth is left for the cache's window and its index.
bool HasRoomFor(uint64_t bytes, const pb::WorkerStatus& cache) {
  uint64_t room = cache.capacity_bytes();
  for (const pb::WorkerStatus::Disk& disk : cache.disks()) {
    if (disk.memory() || !disk.failure().empty()) room -= std::min(room, disk.capacity_bytes());
  }
  room -= std::min(room, cache.pinned_bytes());
  return bytes <= room / 8 * 7;
}

}  // namespace

Loader::Loader(const dataset::Manifest& manifest, Supply& supply, LocalObjects& local)
    : manifest_(manifest),
      supply_(supply),
      local_(local),
      owed_bytes_(manifest.object_count()),
      loaders_("pcache-load", kLoaderThreads, kLoaderThreads),
      hints_("pcache-prefetch", 1, kMaxQueuedPackHints) {}

Loader::Fit Loader::CurrentFit() {
  if (const std::scoped_lock lock(mutex_); Now() < measure_at_) return fit_;
  const Result<Fit> measured = MeasureFit();
  const std::scoped_lock lock(mutex_);
  if (measured) {
    fit_ = *measured;
    measure_at_ = Now() + kFitLifetime;
  }
  return fit_;
}

Result<Loader::Fit> Loader::MeasureFit() {
  std::unique_lock lock(mutex_);
  if (states_.empty()) {
    lock.unlock();
    std::vector<State> states;
    uint64_t total_bytes = 0;
    for (dataset::ObjectIndex i = 0; i < manifest_.object_count(); ++i) {
      const dataset::Object object = PCACHE_TRY(manifest_.GetObject(i));
      states.push_back(
          {.size = object.size, .is_copy = object.kind == dataset::Object::Kind::kCopy});
      total_bytes += object.size;
    }
    lock.lock();
    if (states_.empty()) states_ = std::move(states);
    total_bytes_ = total_bytes;
  }
  const uint64_t bytes = total_bytes_;
  lock.unlock();

  if (const Result<rpc::Channel*> home = supply_.Home()) {
    if (HasRoomFor(bytes, PCACHE_TRY((*home)->Call(rpc::kWorkerStatus, {})))) return Fit::kThisNode;
  }
  const pb::WorkerStatus all = PCACHE_TRY(supply_.workers().Call(rpc::kWorkerStatus, {}));
  return HasRoomFor(bytes, all) ? Fit::kCluster : Fit::kNowhere;
}

pb::Reach Loader::NoteMisses(std::span<const Piece> pieces) {
  const Fit fit = CurrentFit();
  std::vector<ObjectRange> ahead;
  std::vector<dataset::ObjectIndex> passing;
  std::unique_lock lock(mutex_);
  if (states_.empty()) return pb::ANYWHERE;
  const Instant now = Now();
  for (const Piece& piece : pieces) {
    State& state = states_[piece.object];
    if (state.is_copy) continue;
    if (fit != Fit::kNowhere && state.size <= kMaxBytesLoadedOnMiss) {
      if (owed_bytes_[piece.object] <= 0) Enqueue(piece.object);
      continue;
    }
    const std::optional<ByteRange> range = Follow(piece);
    if (range) ahead.push_back({piece.object, *range});
    if (fit == Fit::kNowhere && (range || now < state.passing_until)) {
      state.passing_until = now + kPassingTime;
      passing.push_back(piece.object);
    }
  }
  lock.unlock();

  for (const dataset::ObjectIndex object : passing) local_.Shun(object, kPassingTime);
  const pb::Reach reach = fit == Fit::kThisNode ? pb::ANYWHERE : pb::UPSTREAM;
  supply_.ReadAhead(ahead, reach, kRunAheadBytes);
  return reach;
}

std::optional<ByteRange> Loader::Follow(const Piece& piece) {
  State& state = states_[piece.object];
  const uint64_t end = piece.offset + piece.out.size();
  const bool follows =
      end + kRunSlackBytes >= state.read_until && piece.offset <= state.read_until + kRunSlackBytes;
  state.run = follows ? state.run + 1 : 0;
  state.read_until = follows ? std::max(state.read_until, end) : end;
  if (!follows) state.fetched_until = 0;

  // As far ahead as the reader has come, or somewhat more.
  const uint64_t window = std::min(kRunAheadBytes, state.run * kRunSlackBytes);
  const uint64_t from = std::max(state.fetched_until, state.read_until);
  if (state.run < kConvincingMisses || from >= std::min(end + (window / 2), state.size)) return {};
  state.fetched_until = end + window;
  return ByteRange{from, state.fetched_until - from};
}

void Loader::Enqueue(dataset::ObjectIndex object) {
  State& state = states_[object];
  if (std::exchange(state.loading, true)) return;
  owed_bytes_[object] = static_cast<int64_t>(state.size / 2);
  queue_.push_back(object);
  loaders_.TrySubmit([this] { Load(); });  // Those that are waiting will empty the queue anyway.
}

void Loader::Load() {
  std::unique_lock lock(mutex_);
  while (!queue_.empty() && !Cancelled()) {
    std::vector<dataset::ObjectIndex> objects;
    std::vector<ObjectRange> ranges;
    for (uint64_t bytes = 0; bytes < kBytesPerLoad && !queue_.empty(); queue_.pop_front()) {
      objects.push_back(queue_.front());
      ranges.push_back({.object = queue_.front()});
      bytes += states_[queue_.front()].size;
    }
    const bool here = fit_ == Fit::kThisNode;
    lock.unlock();

    const Status loaded = here ? supply_.WarmHere(ranges) : supply_.Warm(ranges, 0);
    // Readers fetch what they need by themselves, and hear of any trouble then.
    if (!loaded) LogDebug("cannot load packs: {}", loaded.error().message);
    if (loaded && here) local_.Map(objects, /*now=*/true);

    lock.lock();
    for (const dataset::ObjectIndex object : objects) states_[object].loading = false;
  }
}

void Loader::Prefetch(std::span<const dataset::ObjectIndex> objects) {
  hints_.TrySubmit([this, hint = std::vector(objects.begin(), objects.end())] { TakeHint(hint); });
}

void Loader::TakeHint(std::span<const dataset::ObjectIndex> objects) {
  local_.Map(objects);
  std::vector<dataset::ObjectIndex> missing(objects.begin(), objects.end());
  std::erase_if(missing, [view = local_.Look()](auto object) { return !view.Of(object).empty(); });
  if (missing.empty()) return;

  const Fit fit = CurrentFit();
  std::unique_lock lock(mutex_);
  if (states_.empty()) return;
  if (fit != Fit::kNowhere) {
    for (const dataset::ObjectIndex object : missing) Enqueue(object);
    return;
  }
  std::vector<ObjectRange> ranges;
  for (const dataset::ObjectIndex object : missing) {
    states_[object].passing_until = Now() + kPassingTime;
    ranges.push_back({.object = object});
  }
  lock.unlock();
  for (const dataset::ObjectIndex object : missing) local_.Shun(object, kPassingTime);
  supply_.ReadAhead(ranges, pb::UPSTREAM);
}

}  // namespace pcache::client
