#include "worker/page_cache.h"

#include <algorithm>
#include <utility>

namespace pcache::worker {
namespace {

constexpr Duration kAdmissionTerm = 30s;
constexpr Duration kMemoryReadingLifetime = 100ms;

}  // namespace

void PageCache::Remeasure(Instant now) {
  if (now - measured_at_ < kMemoryReadingLifetime) return;
  measured_at_ = now;
  memory_ = disk_.MeasureMemory();
  // An eighth is left for the job to grow into.
  const uint64_t spare = memory_.free_bytes - std::min(memory_.free_bytes, memory_.total_bytes / 8);
  allowance_ = now < term_end_ ? std::min(allowance_, spare) : spare;
  if (now >= term_end_) term_end_ = now + kAdmissionTerm;
}

bool PageCache::Admits(History& history, uint64_t file_bytes) {
  const Instant now = Now();
  const std::scoped_lock lock(mutex_);
  if (now < history.admitted_until) return true;
  Remeasure(now);
  bool admitted = file_bytes <= allowance_;
  if (admitted) allowance_ -= file_bytes;
  if (history.pass_bytes > 0 && history.pass_bytes >= file_bytes) {
    admitted |= bypassed_bytes_ - history.pass_began <= memory_.total_bytes / 2;
    history.pass_bytes = 0;
  }
  if (admitted) history = {.admitted_until = now + kAdmissionTerm};
  return admitted;
}

void PageCache::NoteBypass(History& history, uint64_t bytes) {
  const std::scoped_lock lock(mutex_);
  if (history.pass_bytes == 0) history.pass_began = bypassed_bytes_;
  history.pass_bytes += bytes;
  bypassed_bytes_ += bytes;
}

}  // namespace pcache::worker
