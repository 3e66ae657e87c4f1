#include <unistd.h>

#include <algorithm>
#include <cstdio>
#include <unordered_map>

#include "base/cancel.h"
#include "base/size_text.h"
#include "cli/commands/commands.h"
#include "cli/job_report.h"
#include "cli/output.h"
#include "cli/units.h"
#include "cli/watch/feed.h"
#include "rpc/job_methods.h"
#include "rpc/worker_methods.h"

namespace pcache::cli {
namespace {

constexpr size_t kTopLines = 8;

struct Load {
  std::string name;
  uint64_t requests = 0;
  uint64_t read_bytes = 0;
  uint64_t written_bytes = 0;
  Duration waited{};

  void Add(const pb::TraceEvent& event) {
    ++requests;
    read_bytes += BytesReadBy(event);
    written_bytes += event.length() - BytesReadBy(event);
    waited += TimeOf(event);
  }
};

// One interval.
struct TopFrame {
  Duration length{};
  Load all;
  HopTotals time;
  uint64_t hit_bytes = 0;
  uint64_t miss_bytes = 0;
  uint64_t fetched_bytes = 0;
  pb::WorkerStatus cache;
  std::vector<Load> paths;
  std::vector<Load> callers;
  std::vector<pb::Job> jobs;

  [[nodiscard]] uint64_t PerSecond(uint64_t count) const {
    return static_cast<uint64_t>(static_cast<double>(count) /
                                 std::chrono::duration<double>(length).count());
  }
};

std::vector<Load> Busiest(std::span<const pb::TraceEvent> events,
                          const std::string& (pb::TraceEvent::*subject)() const) {
  std::unordered_map<std::string, Load> by_name;
  for (const pb::TraceEvent& event : events) by_name[(event.*subject)()].Add(event);
  std::vector<Load> loads;
  for (auto& [name, load] : by_name) {
    loads.push_back(load);
    loads.back().name = name.empty() ? "(bytes not yet in the origin)" : name;
  }
  std::ranges::sort(loads, std::greater(), [](const Load& load) {
    return std::pair(load.read_bytes + load.written_bytes, load.requests);
  });
  loads.resize(std::min(loads.size(), kTopLines));
  return loads;
}

TopFrame MakeFrame(const Session& session, const TraceFeed::Batch& batch,
                   const pb::WorkerStatus& before, Duration length) {
  TopFrame frame{.length = length,
                 .cache = session.client().worker().Call(rpc::kWorkerStatus, {}).value_or(before),
                 .paths = Busiest(batch.events, &pb::TraceEvent::path),
                 .callers = Busiest(batch.events, &pb::TraceEvent::caller)};
  // A worker that restarts counts from zero.
  const auto rise = [&](uint64_t (pb::WorkerStatus::*counter)() const) {
    return (frame.cache.*counter)() - std::min((frame.cache.*counter)(), (before.*counter)());
  };
  frame.hit_bytes = rise(&pb::WorkerStatus::hit_bytes);
  frame.miss_bytes = rise(&pb::WorkerStatus::miss_bytes);
  frame.fetched_bytes = rise(&pb::WorkerStatus::fetched_bytes);
  for (const pb::TraceEvent& event : batch.events) {
    frame.all.Add(event);
    frame.time.Add(event);
    if (event.operation() == "open") frame.hit_bytes += event.length();
  }
  const pb::JobList jobs = session.master().Call(rpc::kListJobs, {}).value_or(pb::JobList());
  for (const pb::Job& job : jobs.jobs()) {
    if (job.state() == pb::Job::RUNNING) frame.jobs.push_back(job);
  }
  return frame;
}

Json LoadsJson(std::span<const Load> loads) {
  Json json = Json::Array();
  for (const Load& load : loads) {
    json.Append(Json::Object()
                    .Set("name", load.name)
                    .Set("requests", load.requests)
                    .Set("read_bytes", load.read_bytes)
                    .Set("written_bytes", load.written_bytes)
                    .Set("waited_ns", load.waited.count()));
  }
  return json;
}

Json FrameJson(const TopFrame& frame) {
  Json jobs = Json::Array();
  for (const pb::Job& job : frame.jobs) jobs.Append(ToJson(job));
  Json json = Json::Object();
  json.Set("interval_ns", frame.length.count())
      .Set("requests", frame.all.requests)
      .Set("read_bytes", frame.all.read_bytes)
      .Set("written_bytes", frame.all.written_bytes)
      .Set("hit_bytes", frame.hit_bytes)
      .Set("miss_bytes", frame.miss_bytes)
      .Set("fetched_bytes", frame.fetched_bytes)
      .Set("ns", frame.time.ToJson())
      .Set("paths", LoadsJson(frame.paths))
      .Set("callers", LoadsJson(frame.callers))
      .Set("jobs", jobs);
  return json;
}

void PrintLoads(const TopFrame& frame, std::string_view heading, std::span<const Load> loads) {
  PrintLine("");
  Print("{:>10} {:>10} {:>8} {:>8}  {}", "READ/s", "WRITE/s", "REQ/s", "WAIT", heading);
  for (const Load& load : loads) {
    Print("{:>10} {:>10} {:>8} {:>8}  {}", FormatSize(frame.PerSecond(load.read_bytes)),
          FormatSize(frame.PerSecond(load.written_bytes)), frame.PerSecond(load.requests),
          FormatLatency(load.waited / load.requests), load.name);
  }
}

void PrintFrame(const TopFrame& frame) {
  if (isatty(STDOUT_FILENO) != 0) std::ignore = std::fputs("\x1b[H\x1b[2J", stdout);
  const uint64_t asked = frame.hit_bytes + frame.miss_bytes;
  Print("{}  read {}/s, written {}/s, {} requests/s", FormatTime(std::time(nullptr)),
        FormatSize(frame.PerSecond(frame.all.read_bytes)),
        FormatSize(frame.PerSecond(frame.all.written_bytes)), frame.PerSecond(frame.all.requests));
  Print("cache  {} hits, {}/s from the origin; {} of {} used, {} not yet persisted",
        asked > 0 ? fmt::format("{}%", Percent(frame.hit_bytes, asked)) : "no",
        FormatSize(frame.PerSecond(frame.fetched_bytes)), FormatSize(frame.cache.used_bytes()),
        FormatSize(frame.cache.capacity_bytes()), FormatSize(frame.cache.dirty_bytes()));
  Print("time   {}", frame.all.requests > 0 ? frame.time.Describe() : "idle");
  for (const pb::Job& job : frame.jobs) {
    Print("job    {} {} {}: {} done", job.id(), NameOf(job.kind()), job.first_path(),
          FormatSize(job.progress().bytes()));
  }
  PrintLoads(frame, "CALLER", frame.callers);
  PrintLoads(frame, "PATH", frame.paths);
  PrintLine("");
}

Status RunTop(const Arguments& arguments) {
  const Duration interval = PCACHE_TRY(arguments.Time("interval", 2s));
  if (interval < 500ms) return arguments.Refuse("interval", "give at least 500ms");
  const uint32_t count = PCACHE_TRY(arguments.Number("count", 0, 10, UINT32_MAX));
  const auto session = PCACHE_TRY(Session::Open(arguments, arguments.operands));
  pb::WorkerStatus cache = PCACHE_TRY(session->client().worker().Call(rpc::kWorkerStatus, {}));
  const auto feed = PCACHE_TRY(TraceFeed::Open(*session));
  Instant began = Now();
  for (uint32_t shown = 0; (count == 0 || shown < count) && SleepFor(interval); ++shown) {
    const Instant last = std::exchange(began, Now());
    const TopFrame frame = MakeFrame(*session, feed->Take(), cache, began - last);
    cache = frame.cache;
    if (arguments.IsOn("json")) {
      PrintLine(FrameJson(frame).Render());
    } else {
      PrintFrame(frame);
    }
    if (std::fflush(stdout) != 0) break;
  }
  return {};
}

}  // namespace

Command TopCommand() {
  using enum Flag::Kind;
  return {.name = "top",
          .summary = "Show live throughput, hits, and the busiest paths and jobs",
          .operands = "[DIR]",
          .max_operands = 1,
          .flags = {{"interval", kText, "TIME", "Between updates (2s)"},
                    {"count", kText, "N", "Stop after that many (at Ctrl-C)"},
                    {.name = "json", .help = "One line of JSON for each update"},
                    kClusterFlag},
          .run = RunTop};
}

}  // namespace pcache::cli
