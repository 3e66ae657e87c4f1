#include "cli/progress.h"

#include <algorithm>

#include "cli/output.h"
#include "cli/units.h"

namespace pcache::cli {
namespace {

constexpr Duration kRedrawInterval = 200ms;
constexpr size_t kRateSamples = 50;
constexpr double kLongestEstimateSeconds = 1e7;

}  // namespace

std::string DescribeProgress(std::string_view activity, uint64_t done_bytes, uint64_t total_bytes,
                             double bytes_per_second) {
  std::string line(activity);
  if (done_bytes == 0 && total_bytes == 0) return line;
  line += ": " + FormatSize(done_bytes);
  if (total_bytes > 0) {
    line += fmt::format(" of {} ({}%)", FormatSize(total_bytes), Percent(done_bytes, total_bytes));
  }
  if (bytes_per_second < 1) return line;
  line += fmt::format(", {}/s", FormatSize(static_cast<uint64_t>(bytes_per_second)));
  if (total_bytes > done_bytes) {
    const std::chrono::duration<double> left(std::min(
        static_cast<double>(total_bytes - done_bytes) / bytes_per_second, kLongestEstimateSeconds));
    line += fmt::format(", {} left", FormatDuration(std::chrono::ceil<std::chrono::seconds>(left)));
  }
  return line;
}

Progress::~Progress() { ShowTransientLine(""); }

void Progress::Update(std::string_view activity, uint64_t done_bytes, uint64_t total_bytes) {
  const std::scoped_lock lock(mutex_);
  const Instant now = Now();
  if (!recent_.empty() && now - recent_.back().time < kRedrawInterval) return;
  recent_.push_back({.time = now, .done_bytes = done_bytes});
  if (recent_.size() > kRateSamples) recent_.pop_front();
  // Work that ends before the second sample is not worth a line.
  if (recent_.size() < 2) return;

  const Sample& oldest = recent_.front();
  const uint64_t gained = done_bytes - std::min(done_bytes, oldest.done_bytes);
  const std::chrono::duration<double> elapsed = now - oldest.time;
  ShowTransientLine(DescribeProgress(activity, done_bytes, total_bytes,
                                     static_cast<double>(gained) / elapsed.count()));
}

}  // namespace pcache::cli
