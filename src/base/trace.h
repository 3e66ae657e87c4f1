#pragma once

#include <array>
#include <cstdint>
#include <mutex>
#include <string_view>

#include "base/clock.h"

namespace pcache {

// Where a request spends its time. The numbers travel on the wire: add, never renumber.
enum class Hop : uint8_t { kDoor, kMaster, kStore, kWorker, kDisk, kPeer, kOrigin };
inline constexpr size_t kHopCount = 7;
inline constexpr std::array<std::string_view, kHopCount> kHopNames = {
    "door", "master", "store", "worker", "disk", "peer", "origin"};

using HopTimes = std::array<Duration, kHopCount>;

// The time of one piece of work, divided among the hops. Thread-safe.
class Trace {
 public:
  // While one lives, this thread's time goes to `trace`.
  class Scope {
   public:
    Scope(Trace& trace, Hop first);
    ~Scope();
    Scope(const Scope&) = delete;
    Scope& operator=(const Scope&) = delete;

   private:
    Trace& trace_;
    Trace* const outer_;
  };

  // This thread's, or null.
  [[nodiscard]] static Trace* Current();

  // So far.
  [[nodiscard]] HopTimes Times() const;

  // This thread has waited since `began` for work elsewhere that took `times`. Passes the wait on
  // to the hops that the work went on to, in proportion if that took longer.
  void Explain(Instant began, const HopTimes& times);

 private:
  friend class InHop;

  // Returns the hop that it leaves.
  Hop Enter(Hop hop);

  mutable std::mutex mutex_;  // Guards everything below.
  HopTimes times_{};
  Hop hop_ = Hop::kDoor;
  Instant since_;  // Zero unless a thread is at work on it.
};

// While one lives, this thread's time is that hop's. Without a trace it costs a load.
class InHop {
 public:
  explicit InHop(Hop hop) : trace_(Trace::Current()) {
    if (trace_ != nullptr) outer_ = trace_->Enter(hop);
  }
  ~InHop() {
    if (trace_ != nullptr) trace_->Enter(outer_);
  }
  InHop(const InHop&) = delete;
  InHop& operator=(const InHop&) = delete;

 private:
  Trace* const trace_;
  Hop outer_ = Hop::kDoor;
};

// While one lives, this thread waits for another, whose trace then explains the wait.
class Awaiting {
 public:
  explicit Awaiting(const Trace& work) : work_(work), trace_(Trace::Current()) {
    if (trace_ != nullptr) began_ = Now();
  }
  ~Awaiting() {
    if (trace_ != nullptr) trace_->Explain(began_, work_.Times());
  }
  Awaiting(const Awaiting&) = delete;
  Awaiting& operator=(const Awaiting&) = delete;

 private:
  const Trace& work_;
  Trace* const trace_;
  Instant began_;
};

}  // namespace pcache
