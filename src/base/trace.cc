#include "base/trace.h"

#include <algorithm>
#include <numeric>
#include <utility>

namespace pcache {
namespace {

thread_local Trace* current_trace = nullptr;

}  // namespace

Trace::Scope::Scope(Trace& trace, Hop first)
    : trace_(trace), outer_(std::exchange(current_trace, &trace)) {
  const std::scoped_lock lock(trace_.mutex_);
  trace_.hop_ = first;
  trace_.since_ = Now();
}

Trace::Scope::~Scope() {
  current_trace = outer_;
  const std::scoped_lock lock(trace_.mutex_);
  trace_.times_.at(std::to_underlying(trace_.hop_)) += Now() - std::exchange(trace_.since_, {});
}

Trace* Trace::Current() { return current_trace; }

HopTimes Trace::Times() const {
  const std::scoped_lock lock(mutex_);
  HopTimes times = times_;
  if (since_ != Instant()) times.at(std::to_underlying(hop_)) += Now() - since_;
  return times;
}

Hop Trace::Enter(Hop hop) {
  const std::scoped_lock lock(mutex_);
  const Instant now = Now();
  times_.at(std::to_underlying(hop_)) += now - std::exchange(since_, now);
  return std::exchange(hop_, hop);
}

void Trace::Explain(Instant began, const HopTimes& times) {
  const Duration total = std::accumulate(times.begin(), times.end(), Duration());
  if (total <= 0s) return;
  const std::scoped_lock lock(mutex_);
  const Duration waited = Now() - std::max(began, since_);
  const double share = std::min(1.0, std::chrono::duration<double>(waited) / total);
  for (size_t hop = 0; hop < kHopCount; ++hop) {
    // The other end's own time stays with what it is to us: a peer, say.
    if (hop == std::to_underlying(Hop::kDoor) || hop == std::to_underlying(Hop::kWorker)) continue;
    const auto moved = std::chrono::duration_cast<Duration>(times.at(hop) * share);
    times_.at(hop) += moved;
    times_.at(std::to_underlying(hop_)) -= moved;
  }
}

}  // namespace pcache
