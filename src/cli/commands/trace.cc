#include <fcntl.h>

#include <cerrno>
#include <cstdio>
#include <thread>

#include "base/cancel.h"
#include "base/local_files.h"
#include "base/size_text.h"
#include "base/slash_path.h"
#include "cli/commands/commands.h"
#include "cli/output.h"
#include "cli/units.h"
#include "cli/watch/access_log.h"
#include "cli/watch/feed.h"

namespace pcache::cli {
namespace {

constexpr Duration kTraceShowInterval = 100ms;
// For the requests that ended just before it was stopped.
constexpr Duration kTraceTailTime = 500ms;

std::string DescribeEvent(const pb::TraceEvent& event) {
  HopTotals time;
  time.Add(event);
  std::string line = fmt::format("{}.{:03} {:>8}  {}  {} {}",
                                 FormatTime(Duration(event.began_ns()) / 1s).substr(11),
                                 Duration(event.began_ns()) % 1s / 1ms, FormatLatency(time.total()),
                                 event.caller(), event.operation(), event.path());
  if (event.length() != 0)
    line += fmt::format(" {} at {}", FormatSize(event.length()), event.offset());
  if (!event.error().empty()) line += ": " + event.error();
  line += " ";
  for (size_t hop = 0; hop < kHopCount; ++hop) {
    if (time.times.at(hop) >= 1us)
      line += fmt::format(" {}={}", kHopNames.at(hop), FormatLatency(time.times.at(hop)));
  }
  return line;
}

class TraceWriter {
 public:
  Status Open(const Session& session, const Arguments& arguments) {
    json_ = arguments.IsOn("json");
    slower_than_ = PCACHE_TRY(arguments.Time("slower-than", {}));
    if (!arguments.operands.empty())
      under_ = session.Display(PCACHE_TRY(session.PathOf(arguments.operands.front())));
    if (under_.ends_with('/')) under_.pop_back();
    if (!arguments.Has("record")) return {};
    record_path_ = arguments.Text("record");
    if (PCACHE_TRY(session.Locate(record_path_))) {
      return Fail(Code::kInvalid,
                  "--record {} would trace its own writes; put it outside the mount", record_path_);
    }
    const uint64_t cache_bytes = PCACHE_TRY(session.client().GetSpace()).capacity_bytes;
    record_.Reset(open(record_path_.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600));
    if (!record_) return FailErrno(errno, "cannot record to " + record_path_);
    return WriteFully(record_.get(), AccessLogHeading(cache_bytes) + '\n', record_path_);
  }

  Status Write(const TraceFeed::Batch& batch) {
    dropped_ += batch.dropped;
    std::string lines;
    for (const pb::TraceEvent& event : batch.events) {
      // A worker does not know the path of bytes that are not yet in the origin.
      const bool elsewhere =
          !event.path().empty() && !under_.empty() && !IsAtOrUnder(event.path(), under_);
      if (elsewhere || TimeOf(event) < slower_than_) continue;
      ++requests_;
      time_.Add(event);
      if (record_) {
        lines += AccessLogLine(event) + '\n';
      } else {
        PrintLine(json_ ? AccessLogLine(event) : DescribeEvent(event));
      }
    }
    if (std::fflush(stdout) != 0) return Fail(Code::kIo, "cannot write to standard output");
    return record_ ? WriteFully(record_.get(), lines, record_path_) : Status();
  }

  void Summarise() const {
    if (dropped_ > 0) Warn("warning: {} came too fast to be traced", Count(dropped_, "request"));
    if (requests_ == 0) return Warn("no requests");
    Warn("{} took {}; most of that was in the {} ({})", Count(requests_, "request"),
         FormatLatency(time_.total()), kHopNames.at(std::to_underlying(time_.largest())),
         time_.Describe());
    if (record_) Warn("'pcache analyze {}' reports on them", record_path_);
  }

 private:
  bool json_ = false;
  Duration slower_than_{};
  std::string under_;
  std::string record_path_;
  UniqueFd record_;
  uint64_t requests_ = 0;
  uint64_t dropped_ = 0;
  HopTotals time_;
};

Status RunTrace(const Arguments& arguments) {
  const Duration duration = PCACHE_TRY(arguments.Time("duration", Duration::max()));
  const auto session = PCACHE_TRY(Session::Open(arguments, arguments.operands));
  const auto feed = PCACHE_TRY(TraceFeed::Open(*session));
  TraceWriter writer;
  PCACHE_TRY(writer.Open(*session, arguments));
  Warn("tracing{}", arguments.Has("duration") ? "" : "; Ctrl-C stops");
  for (const Instant began = Now(); Now() - began < duration && SleepFor(kTraceShowInterval);) {
    PCACHE_TRY(writer.Write(feed->Take()));
  }
  std::this_thread::sleep_for(kTraceTailTime);
  PCACHE_TRY(writer.Write(feed->Take()));
  writer.Summarise();
  return {};
}

}  // namespace

Command TraceCommand() {
  using enum Flag::Kind;
  return {.name = "trace",
          .summary = "Follow requests from the door to the origin, with the time in each hop",
          .operands = "[PATH]",
          .max_operands = 1,
          .flags = {{"record", kPath, "FILE", "Write an access log for 'pcache analyze' instead"},
                    {"duration", kText, "TIME", "Stop after that long (at Ctrl-C)"},
                    {"slower-than", kText, "TIME", "Leave out quicker requests"},
                    {.name = "json", .help = "One line of JSON for each request"},
                    kClusterFlag},
          .run = RunTrace};
}

}  // namespace pcache::cli
