#include "worker/fetcher.h"

#include <algorithm>
#include <bit>

#include "base/cancel.h"
#include "base/log.h"

namespace pcache::worker {
namespace {

// At 20 ms a request and 80 MB/s a connection, 8 MiB keeps a connection busy 5/6 of the time.
constexpr uint64_t kMaxRequestBytes = 8 * kMiB;
// Short ranges and small windows are cut finer, so that they too use many connections.
constexpr uint64_t kMinRequestBytes = 512 * kKiB;
constexpr uint64_t kRequestsPerRange = 8;
constexpr uint64_t kRequestsPerWindow = 256;
constexpr size_t kMaxBackgroundFlights = 64;
constexpr size_t kMaxReaderFlights = 128;
constexpr size_t kMaxQueuedRanges = 8192;
// A range that has found no room for this long has lost its reader.
constexpr Duration kStreamLifetime = 60s;
// How many queued ranges may be found waiting before the search for a ready one stops.
constexpr size_t kMaxStreamsPassedOver = 16;
constexpr int kWarmPasses = 3;

void FinishPart(WarmJob& job, const Status& outcome) {
  if (job.outcome && !outcome) job.outcome = outcome;
  --job.outstanding;
  job.changed.notify_all();
}

uint64_t RequestBytesFor(Volume& volume, uint64_t preferred) {
  const uint64_t fitting = volume.RoomFor(Arrival::kDemand) / kRequestsPerWindow;
  return std::max(std::bit_floor(std::min(preferred, fitting)), kMinRequestBytes);
}

}  // namespace

Fetcher::Fetcher(Cache& cache, std::shared_ptr<Supplier> supplier, uint64_t memory_bytes)
    : cache_(cache),
      supplier_(std::move(supplier)),
      max_flights_(std::clamp<size_t>(memory_bytes / kLandingBytes, 8, kMaxBackgroundFlights)),
      threads_("pcache-fetch", kMaxBackgroundFlights + kMaxReaderFlights, SIZE_MAX),
      ticker_("pcache-queue", [this] {
        // Room can also come from uploads, returned loans and a disk that recovers.
        const std::scoped_lock lock(mutex_);
        Pump();
        return 500ms;
      }) {}

Fetcher::~Fetcher() {
  const std::scoped_lock lock(mutex_);
  stopping_ = true;
}

bool Fetcher::CanFetch(BlobId id, const pb::Blob& blob) {
  if (!blob.key().empty()) return true;
  if (blob.size() == 0 || !supplier_->OffersKeyless(id)) return false;
  // Such a blob may be growing. A fill replaces a copy of another length, which pays only forwards.
  Volume* volume = cache_.HomeOf(id);
  const auto held = volume != nullptr ? volume->Find(id) : std::nullopt;
  return !held || (!held->dirty && held->length <= blob.size());
}

Fetcher::FlightPtr Fetcher::FlightAt(BlobId id, uint64_t offset) const {
  const auto found = std::ranges::find_if(flights_, [&](const FlightPtr& flight) {
    return flight->source->id == id && flight->landed <= offset && offset < flight->range.end() &&
           flight->volume->healthy();
  });
  return found != flights_.end() ? *found : nullptr;
}

// The first run of blocks in `range` that are neither cached nor on their way; empty if none.
ByteRange Fetcher::FirstUnclaimed(Volume& volume, const Source& source, ByteRange range) {
  while (true) {
    ByteRange gap = volume.FirstGap(source.id, source.size, range);
    if (gap.length == 0) return gap;
    if (const FlightPtr flight = FlightAt(source.id, gap.offset)) {
      const uint64_t resume = RoundUp(flight->range.end(), kBlockBytes);
      if (resume >= range.end() || source.size < kLargeBlobBytes) return {};
      range = {resume, range.end() - resume};
      continue;
    }
    for (const FlightPtr& flight : flights_) {
      if (flight->source->id == source.id && flight->landed > gap.offset &&
          flight->landed < flight->range.end() && source.size >= kLargeBlobBytes) {
        gap.length = std::min(gap.length, flight->landed - gap.offset);
      }
    }
    return gap;
  }
}

// Flights that are stuck on a hung disk do not count, or they would stop the other disks too.
Fetcher::Traffic Fetcher::CurrentTraffic() const {
  Traffic traffic;
  for (const FlightPtr& flight : flights_) {
    if (!flight->volume->healthy()) continue;
    ++traffic.flights;
    if (flight->source->size >= kLargeBlobBytes) ++traffic.large_flights;
  }
  return traffic;
}

uint64_t Fetcher::BytesOnTheirWay(const Volume& volume) const {
  uint64_t bytes = 0;
  for (const FlightPtr& flight : flights_) {
    if (flight->volume == &volume) bytes += flight->range.end() - flight->landed;
  }
  return bytes;
}

Fetcher::FlightPtr Fetcher::Launch(const SourcePtr& source, ByteRange range, Route route,
                                   Arrival arrival, Volume& volume,
                                   const std::shared_ptr<WarmJob>& job) {
  auto flight = std::make_shared<Flight>();
  flight->source = source;
  flight->range = {range.offset, std::min(range.end(), route.end) - range.offset};
  flight->arrival = arrival;
  flight->route = route;
  if (arrival == Arrival::kWarm) flight->route.tenure = Tenure::kOwn;
  flight->volume = &volume;
  flight->job = job;
  flight->landed = range.offset;
  if (job) ++job->outstanding;
  flights_.push_back(flight);
  threads_.TrySubmit([this, flight] { Run(flight); });
  return flight;
}

void Fetcher::Run(const FlightPtr& flight) {
  const Status outcome = Fly(*flight, *supplier_, [&](uint64_t offset) {
    const std::scoped_lock lock(mutex_);
    flight->landed = offset;
    if (flight->awaited > offset) return;
    flight->awaited = UINT64_MAX;
    flight->changed.notify_all();
  });
  if (!outcome) LogDebug("fetch {}: {}", flight->source->key, outcome.error().message);

  const std::scoped_lock lock(mutex_);
  flight->outcome = outcome;
  flight->done = true;
  flight->changed.notify_all();
  std::erase(flights_, flight);
  if (flight->job) FinishPart(*flight->job, outcome);
  if (!outcome && (!Is(outcome, Code::kNotCached) || flight->source->key.empty())) {
    // The rest would only fail too, one request at a time.
    read_ahead_.remove_if([&](const Stream& s) { return s.source->id == flight->source->id; });
    if (Is(outcome, Code::kUnavailable)) guesses_.clear();
  }
  Pump();
}

Status Fetcher::Await(Lock& lock, Flight& flight, uint64_t offset) {
  const Awaiting awaiting(flight.trace);
  PCACHE_TRY(WaitUntil(flight.changed, lock, Instant::max(), [&] {
    if (flight.landed >= offset || flight.done || !flight.volume->healthy()) return true;
    flight.awaited = std::min(flight.awaited.load(), offset);
    return false;
  }));
  if (flight.landed >= offset) return {};
  if (flight.done) return flight.outcome;
  return Fail(Code::kNotCached, "the disk of {} is set aside", flight.volume->directory());
}

Status Fetcher::Demand(const SourcePtr& source, ByteRange range) {
  Lock lock(mutex_);
  Volume* volume = cache_.HomeOf(source->id);
  FlightPtr flight = FlightAt(source->id, range.offset);
  if (!flight) {
    const uint64_t needed = source->size < kLargeBlobBytes ? source->size : range.length;
    if (volume == nullptr || volume->RoomFor(Arrival::kDemand) < 2 * (needed + kBlockBytes)) {
      return Fail(Code::kNotCached, "no room in the cache");
    }
    const Route route = supplier_->Plan(*source, range.offset);
    // Flights that wait for other workers must leave threads for those that others wait for.
    if (route.hops > 0 && flights_.size() >= kMaxReaderFlights) {
      return Fail(Code::kNotCached, "too many fetches at once");
    }
    uint64_t end = Promote(*source, range, *volume);
    if (source->wanted_end > end) {
      end = std::clamp(range.offset + RequestBytesFor(*volume, kMaxRequestBytes), end,
                       source->wanted_end);
    }
    const ByteRange gap = FirstUnclaimed(*volume, *source, {range.offset, end - range.offset});
    if (gap.length == 0 || gap.offset > range.offset) return {};  // It has just landed.
    flight = Launch(source, gap, route, Arrival::kDemand, *volume, nullptr);
  }
  if (flight->route.hops >= source->max_hops) {
    return Fail(Code::kNotCached, "its fetch may be waiting for the worker that asks");
  }
  Status landed = Await(lock, *flight, std::min(range.end(), flight->range.end()));
  // A blob keeps its id when its object moves, so another caller's key may be stale and ours not.
  if (Is(landed, Code::kStale) && flight->source != source) return {};
  // Or it may have had none.
  if (flight->source->key.empty() && !source->key.empty() && !Cancelled()) return {};
  return landed;
}

// If a reader has caught up with queued read-ahead, takes a request's worth out of the queue for
// it. Returns where that reader's request should end.
uint64_t Fetcher::Promote(const Source& source, ByteRange range, Volume& volume) {
  const auto stream = std::ranges::find_if(read_ahead_, [&](const Stream& queued) {
    return queued.source->id == source.id && queued.next < range.end() && range.offset < queued.end;
  });
  if (stream == read_ahead_.end()) return range.end();
  const uint64_t start = RoundDown(range.offset, kBlockBytes);
  // Only a reader at the front is known to be streaming, and to want the rest.
  const uint64_t extra = start <= stream->next + kMinRequestBytes
                             ? std::min(RequestBytesFor(volume, stream->request_bytes), kChunkBytes)
                             : 0;
  const uint64_t end = std::max(range.end(), std::min(start + extra, stream->end));
  if (start > stream->next && read_ahead_.size() < kMaxQueuedRanges) {
    read_ahead_.insert(stream, *stream)->end = start;
  }
  stream->next = RoundUp(end, kBlockBytes);
  stream->active_at = Now();
  return end;
}

Status Fetcher::ReadDirect(const Source& source, uint64_t offset, ByteBuffer out) {
  while (!out.empty()) {
    const Route route = supplier_->Plan(source, offset);
    const ByteRange stretch{offset, std::min<uint64_t>(out.size(), route.end - offset)};
    PCACHE_TRY(supplier_->Read(source, route, stretch, [&](ByteView bytes) -> Status {
      if (bytes.size() > stretch.end() - offset) {
        return Fail(Code::kIo, "the origin sent more than was asked for");
      }
      std::copy_n(bytes.data(), bytes.size(), out.data());
      out = out.subspan(bytes.size());
      offset += bytes.size();
      return {};
    }));
    if (offset < stretch.end()) return Fail(Code::kIo, "the origin sent less than was asked for");
  }
  return {};
}

void Fetcher::Push(Queue& queue, const Wanted& wanted, std::shared_ptr<WarmJob> job) {
  const ByteRange& range = wanted.range;
  const uint64_t request_bytes =
      std::clamp(std::max(range.length, wanted.window) / kRequestsPerRange, kMinRequestBytes,
                 kMaxRequestBytes);
  if (&queue == &read_ahead_ && wanted.source->size >= kLargeBlobBytes) {
    // Streams take turns, so one reader's successive ranges must be one stream to stay in order.
    for (Stream& stream : queue) {
      if (stream.source->id != wanted.source->id || stream.source->key != wanted.source->key ||
          range.offset < stream.next || range.offset > stream.end) {
        continue;
      }
      stream.end = std::max(stream.end, range.end());
      stream.request_bytes = std::max(stream.request_bytes, request_bytes);
      stream.active_at = Now();
      return;
    }
  }
  if (job) ++job->outstanding;
  queue.push_back({wanted.source, range.offset, range.end(), request_bytes, Now(), std::move(job)});
}

size_t Fetcher::Enqueue(std::span<const Wanted> ranges, Arrival arrival) {
  Queue& queue = arrival == Arrival::kGuess ? guesses_ : read_ahead_;
  const std::scoped_lock lock(mutex_);
  size_t accepted = 0;
  for (const Wanted& wanted : ranges) {
    if (queue.size() >= kMaxQueuedRanges) break;
    if (wanted.range.length > 0) {
      Volume* volume = cache_.HomeOf(wanted.source->id);
      if (volume == nullptr) break;
      if (arrival == Arrival::kGuess && volume->RoomFor(arrival) < wanted.range.length) break;
      Push(queue, wanted, nullptr);
    }
    ++accepted;
  }
  Pump();
  return accepted;
}

Status Fetcher::Warm(std::span<const Wanted> ranges) {
  Lock lock(mutex_);
  // A pass skips what others are fetching, and they may fail; the next pass picks that up.
  bool worth_a_pass = true;
  for (int pass = 0;; ++pass) {
    bool whole = true;
    for (const Wanted& wanted : ranges) {
      if (wanted.range.length == 0) continue;
      Volume* volume = cache_.HomeOf(wanted.source->id);
      if (volume == nullptr) return Fail(Code::kIo, "every cache disk is set aside");
      volume->Refresh(wanted.source->id, wanted.range);
      whole &= volume->FirstGap(wanted.source->id, wanted.source->size, wanted.range).length == 0;
    }
    if (whole) return {};
    if (!worth_a_pass || pass == kWarmPasses) {
      return Fail(Code::kNoSpace, "it does not fit in the cache; warm less, or raise --cache-size");
    }
    worth_a_pass = PCACHE_TRY(WarmOnce(lock, ranges));
  }
}

// Returns whether it left some of the work to other flights.
Result<bool> Fetcher::WarmOnce(Lock& lock, std::span<const Wanted> ranges) {
  const auto job = std::make_shared<WarmJob>();
  for (const Wanted& wanted : ranges) Push(warming_, wanted, job);
  Pump();
  Status waited = WaitUntil(job->changed, lock, Instant::max(),
                            [&] { return job->outstanding == 0 || !job->outcome; });
  warming_.remove_if([&](const Stream& stream) { return stream.job == job; });
  PCACHE_TRY(std::move(waited));
  if (Is(job->outcome, Code::kNotCached)) {
    return Fail(Code::kNoSpace, "{}", job->outcome.error().message);
  }
  PCACHE_TRY(job->outcome);
  for (const FlightPtr& flight : std::vector(flights_)) {
    const auto shares = [&](const Wanted& wanted) {
      return wanted.source->id == flight->source->id && wanted.range.offset < flight->range.end() &&
             flight->range.offset < wanted.range.end();
    };
    if (std::ranges::none_of(ranges, shares)) continue;
    job->relied_on_others = true;
    Status landed = Await(lock, *flight, flight->range.end());
    if (Is(landed, Code::kInterrupted)) return std::unexpected(std::move(landed).error());
  }
  return job->relied_on_others;
}

void Fetcher::Resume() {
  if (!waiting_for_room_) return;
  const std::scoped_lock lock(mutex_);
  Pump();
}

void Fetcher::Pump() {
  if (stopping_) return;
  waiting_for_room_ = !read_ahead_.empty();
  PumpQueue(read_ahead_, Arrival::kReadAhead);
  PumpQueue(warming_, Arrival::kWarm);
  PumpQueue(guesses_, Arrival::kGuess);
}

void Fetcher::PumpQueue(Queue& queue, Arrival arrival) {
  size_t passed_over = 0;
  for (auto stream = queue.begin(); stream != queue.end() && passed_over < kMaxStreamsPassedOver;) {
    const Step step = Advance(*stream, arrival);
    if (step == Step::kSaturated) return;
    const bool expired = step == Step::kNoRoom && (arrival != Arrival::kReadAhead ||
                                                   Now() - stream->active_at > kStreamLifetime);
    if (step == Step::kFinished || expired) {
      if (stream->job) {
        FinishPart(*stream->job,
                   expired ? Fail(Code::kNoSpace, "the cache has no room") : Status());
      }
      stream = queue.erase(stream);
    } else if (step != Step::kLaunched) {
      ++passed_over;
      ++stream;
    } else if (arrival == Arrival::kReadAhead && stream->next < stream->end &&
               std::next(stream) != queue.end()) {
      queue.splice(queue.end(), queue, stream++);  // Readers take turns.
    }
  }
}

Fetcher::Step Fetcher::Advance(Stream& stream, Arrival arrival) {
  if (stream.next >= stream.end) return Step::kFinished;
  const Source& source = *stream.source;
  const Traffic traffic = CurrentTraffic();
  if (traffic.flights >= max_flights_) return Step::kSaturated;
  if (source.size >= kLargeBlobBytes && traffic.large_flights >= max_flights_ / 2) {
    return Step::kBusy;
  }
  Volume* volume = cache_.HomeOf(source.id);
  if (volume == nullptr) return Step::kNoRoom;

  const auto foreign = [&](const FlightPtr& flight) {
    return flight->source->id == source.id && flight->job != stream.job;
  };
  if (stream.job && std::ranges::any_of(flights_, foreign)) stream.job->relied_on_others = true;

  // Requests end on multiples of their size, so that they fill whole chunks.
  const uint64_t request_bytes = RequestBytesFor(*volume, stream.request_bytes);
  ByteRange gap;
  while (gap.length == 0) {
    if (stream.next >= stream.end) return Step::kFinished;
    const uint64_t stop =
        std::min(RoundDown(stream.next, request_bytes) + request_bytes, stream.end);
    gap = FirstUnclaimed(*volume, source, {stream.next, stop - stream.next});
    if (gap.length == 0) stream.next = stop;
  }
  const uint64_t on_their_way = arrival == Arrival::kWarm ? 0 : BytesOnTheirWay(*volume);
  if (volume->RoomFor(arrival) < gap.length + on_their_way) return Step::kNoRoom;
  const Route route = supplier_->Plan(source, gap.offset);
  stream.next = Launch(stream.source, gap, route, arrival, *volume, stream.job)->range.end();
  stream.active_at = Now();
  return Step::kLaunched;
}

}  // namespace pcache::worker
