#include <set>

#include "base/size_text.h"
#include "cli/commands/commands.h"
#include "cli/output.h"
#include "cli/units.h"
#include "cli/watch/access_log.h"
#include "cli/watch/analysis.h"

namespace pcache::cli {
namespace {

constexpr size_t kHitBarWidth = 40;

struct CurvePoint {
  uint64_t cache_bytes = 0;
  double hit_ratio = 0;
};

std::vector<CurvePoint> HitCurve(const Analysis& analysis, uint64_t working_set_bytes,
                                 uint64_t cache_bytes) {
  std::set<uint64_t> sizes = {cache_bytes};
  for (const uint64_t eighths : {1, 2, 4, 6, 8}) sizes.insert(working_set_bytes * eighths / 8);
  sizes.erase(0);
  std::vector<CurvePoint> curve;
  for (const uint64_t size : sizes) {
    if (working_set_bytes > 0) curve.push_back({size, analysis.HitRatioAt(size)});
  }
  return curve;
}

Json AnalysisJson(const Analysis::Summary& summary, std::span<const CurvePoint> curve,
                  std::span<const std::string> advice) {
  Json points = Json::Array();
  for (const CurvePoint& point : curve)
    points.Append(
        Json::Object().Set("cache_bytes", point.cache_bytes).Set("hit_ratio", point.hit_ratio));
  Json sentences = Json::Array();
  for (const std::string& each : advice) sentences.Append(each);
  Json json = Json::Object();
  json.Set("requests", summary.requests)
      .Set("span_ns", summary.span.count())
      .Set("pattern", PatternOf(summary))
      .Set("files", summary.files)
      .Set("median_file_bytes", summary.median_file_bytes)
      .Set("read_bytes", summary.read_bytes)
      .Set("random_bytes", summary.random_bytes)
      .Set("written_bytes", summary.written_bytes)
      .Set("working_set_bytes", summary.working_set_bytes)
      .Set("ns", summary.time.ToJson())
      .Set("hit_ratios", points)
      .Set("advice", sentences);
  return json;
}

void PrintAnalysis(const Analysis::Summary& summary, std::span<const CurvePoint> curve,
                   std::span<const std::string> advice, uint64_t cache_bytes) {
  Print("requests     {} in {}: {} read, {} written", summary.requests,
        FormatDuration(summary.span), FormatSize(summary.read_bytes),
        FormatSize(summary.written_bytes));
  Print("time         {}: {}", FormatLatency(summary.time.total()), summary.time.Describe());
  Print("pattern      {}", PatternOf(summary));
  if (summary.reads > 0) {
    Print("working set  {} in {} ({} in the middle), read {:.1f} times",
          FormatSize(summary.working_set_bytes), Count(summary.files, "file"),
          FormatSize(summary.median_file_bytes),
          static_cast<double>(summary.read_bytes) / static_cast<double>(summary.working_set_bytes));
    PrintLine("");
    Print("Hits from an empty cache of");
  }
  for (const CurvePoint& point : curve) {
    Print("  {:>10}  {:3.0f}%  {}{}", FormatSize(point.cache_bytes), 100 * point.hit_ratio,
          std::string(static_cast<size_t>(point.hit_ratio * kHitBarWidth), '#'),
          point.cache_bytes == cache_bytes ? "  (this one)" : "");
  }
  PrintLine("");
  if (advice.empty()) Print("Nothing stands out.");
  for (const std::string& each : advice) Print("- {}", each);
}

Status RunAnalyze(const Arguments& arguments) {
  Analysis analysis;
  const uint64_t recorded = PCACHE_TRY(
      ReadAccessLog(arguments.operands.front(), std::bind_front(&Analysis::Add, &analysis)));
  const uint64_t cache_bytes = PCACHE_TRY(arguments.Size("cache-size", recorded));
  const Analysis::Summary summary = analysis.Summarise();
  if (summary.requests == 0)
    return Fail(Code::kNotFound, "{} has no requests; record while a job runs",
                arguments.operands.front());
  const auto curve = HitCurve(analysis, summary.working_set_bytes, cache_bytes);
  const auto advice = AdviceFor(summary, cache_bytes);
  if (arguments.IsOn("json")) {
    PrintLine(AnalysisJson(summary, curve, advice).Render());
  } else {
    PrintAnalysis(summary, curve, advice, cache_bytes);
  }
  return {};
}

}  // namespace

Command AnalyzeCommand() {
  return {.name = "analyze",
          .summary = "Report on an access log: its pattern, its working set, and what to change",
          .operands = "FILE",
          .min_operands = 1,
          .max_operands = 1,
          .flags = {{"cache-size", Flag::Kind::kText, "SIZE",
                     "Judge by this cache (the one it was recorded on)"},
                    kJsonFlag},
          .run = RunAnalyze};
}

}  // namespace pcache::cli
