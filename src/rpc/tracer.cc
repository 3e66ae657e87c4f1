#include "rpc/tracer.h"

#include <algorithm>
#include <atomic>
#include <charconv>
#include <condition_variable>
#include <deque>
#include <mutex>

#include "base/cancel.h"
#include "base/environment.h"
#include "base/lru_cache.h"
#include "base/text.h"
#include "rpc/care_methods.h"
#include "rpc/worker_methods.h"

namespace pcache::rpc {
namespace {

constexpr Duration kTraceLinger = 3s;
constexpr Duration kTraceWait = 200ms;
constexpr size_t kMaxKeptEvents = 65'536;
constexpr size_t kMaxTraceReplyBytes = kMiB;
constexpr Duration kCallerMemory = 5s;
constexpr size_t kMaxKnownCallers = 4096;
constexpr int kProbeTries = 3;
constexpr Duration kProbePatience = 5s;

std::atomic<bool> tracing = false;

class EventRing {
 public:
  void Add(pb::TraceEvent event) {
    const std::scoped_lock lock(mutex_);
    events_.push_back(std::move(event));
    const bool lapsed = Now() > wanted_until_;
    if (lapsed) tracing = false;
    const size_t surplus = events_.size() - (lapsed ? 0 : std::min(events_.size(), kMaxKeptEvents));
    events_.erase(events_.begin(), events_.begin() + static_cast<ptrdiff_t>(surplus));
    first_ += surplus;
  }

  Result<pb::TraceReply> Follow(const pb::TraceRequest& request) {
    std::unique_lock lock(mutex_);
    wanted_until_ = Now() + kTraceLinger;
    tracing = true;
    // A number beyond ours is from an earlier process.
    const bool fresh = request.from() == 0 || request.from() > end();
    pb::TraceReply reply;
    reply.set_next(fresh ? end() : request.from());
    if (request.from() == 0) return reply;
    if (end() - reply.next() < kMaxKeptEvents / 64) {
      lock.unlock();
      PCACHE_TRY(SleepFor(kTraceWait));
      lock.lock();
    }
    reply.set_dropped(first_ - std::min(first_, reply.next()));
    uint64_t next = std::max(first_, reply.next());
    for (size_t bytes = 0; next < end() && bytes < kMaxTraceReplyBytes; ++next) {
      bytes += (*reply.add_events() = events_[next - first_]).ByteSizeLong();
    }
    reply.set_next(next);
    return reply;
  }

 private:
  [[nodiscard]] uint64_t end() const { return first_ + events_.size(); }

  std::mutex mutex_;  // Guards everything below.
  std::deque<pb::TraceEvent> events_;
  uint64_t first_ = 1;
  Instant wanted_until_;
};

EventRing& Ring() {
  static EventRing ring;
  return ring;
}

// What follows `label` in `text`, up to any of `ends`.
std::string_view FieldAfter(std::string_view text, std::string_view label, std::string_view ends) {
  const size_t start = text.find(label);
  if (start == std::string_view::npos) return {};
  text.remove_prefix(start + label.size());
  return Trim(text.substr(0, text.find_first_of(ends)));
}

// Neither file needs the caller's memory map, which may be locked while it waits for us.
std::string ReadCaller(pid_t thread) {
  const auto read = [](auto id, std::string_view file) {
    return ReadWholeFile(fmt::format("/proc/{}/{}", id, file), kMiB).value_or("");
  };
  const std::string process(FieldAfter(read(thread, "status"), "\nTgid:", "\n"));
  if (process.empty()) return thread == 0 ? "kernel" : fmt::format("[{}]", thread);
  std::string caller = fmt::format("{}[{}]", Trim(read(process, "comm")), process);
  const std::string groups = read(process, "cgroup");
  if (const auto job = FieldAfter(groups, "/job_", "/\n"); !job.empty()) {
    caller += fmt::format(" job {}", job);
  } else if (groups.contains("kubepods")) {
    const auto pod = FieldAfter(groups, groups.contains("-pod") ? "-pod" : "/pod", "./\n");
    caller += fmt::format(" pod {}", pod);
  }
  return caller;
}

}  // namespace

bool IsTracing() { return tracing.load(std::memory_order_relaxed); }

void ServeTrace(Dispatcher& dispatcher) {
  dispatcher.Handle(kTrace, [](const pb::TraceRequest& request) { return Ring().Follow(request); });
}

TracedRequest::TracedRequest(pb::TraceEvent event) : event_(std::move(event)) {
  event_.set_began_ns(SystemClock().NowNs());
}

TracedRequest::~TracedRequest() {
  SetHopTimes(*event_.mutable_hop_ns(), trace_.Times());
  Ring().Add(std::move(event_));
}

std::optional<pb::TraceEvent> EventOfCall(uint32_t method, const Message& request,
                                          const Payload& payload) {
  pb::TraceEvent event;
  const auto name = [&event](const pb::Blob& blob) {
    event.set_path(blob.key());
    event.set_link(blob.link());
    event.set_file_size(blob.size());
  };
  event.set_length(payload.reply.size() + payload.request.size());
  if (method == kReadBlob.id) {
    const auto& read = static_cast<const pb::ReadBlobRequest&>(request);
    if (read.background()) return std::nullopt;
    event.set_operation("read");
    event.set_offset(read.offset());
    name(read.blob());
  } else if (method == kReadBlobs.id) {
    const auto& batch = static_cast<const pb::ReadBlobsRequest&>(request);
    event.set_operation("read a batch");
    if (!batch.blobs().empty()) name(batch.blobs(0));
  } else if (method == kAppendBlob.id) {
    event.set_operation("write");
  } else {
    return std::nullopt;
  }
  return event;
}

std::string DescribeCaller(pid_t thread) {
  static std::mutex mutex;
  static LruCache<pid_t, std::pair<Instant, std::string>> known(kMaxKnownCallers);
  {
    const std::scoped_lock lock(mutex);
    const auto* found = known.Find(thread);
    if (found != nullptr && Now() - found->first < kCallerMemory) return found->second;
  }
  std::string caller = ReadCaller(thread);
  const std::scoped_lock lock(mutex);
  known.Put(thread, {Now(), caller});
  return caller;
}

pb::Probe ProbeHop(Hop hop, std::string subject, const std::function<Status()>& attempt) {
  pb::Probe probe;
  probe.set_hop(std::to_underlying(hop));
  probe.set_subject(std::move(subject));
  const Instant began = Now();
  int tries = 0;
  while (tries < kProbeTries && probe.error().empty()) {
    ++tries;
    if (const Status outcome = AnswerWithin(kProbePatience, attempt); !outcome)
      probe.set_error(outcome.error().message);
  }
  // The mean, so that one long stall shows.
  probe.set_taken_ns(Duration(Now() - began).count() / tries);
  return probe;
}

HopTimes HopTimesOf(const google::protobuf::RepeatedField<int64_t>& hop_ns) {
  HopTimes times{};
  for (int hop = 0; hop < std::min<int>(hop_ns.size(), kHopCount); ++hop) {
    times.at(hop) = std::clamp<Duration>(Duration(hop_ns[hop]), 0s, 24h);
  }
  return times;
}

void SetHopTimes(google::protobuf::RepeatedField<int64_t>& hop_ns, const HopTimes& times) {
  hop_ns.Clear();
  for (const Duration time : times) hop_ns.Add(time.count());
}

}  // namespace pcache::rpc
