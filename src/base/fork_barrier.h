#pragma once

namespace pcache {

// Keeps other threads from forking while it lives, so that no child inherits process-wide state
// that is half changed, or locked by a thread that the child lacks. It is for brief work that never
// polls Cancelled(). Barriers nest.
//
// They hold nothing back unless the process calls the three functions below, as the C library does.
class ForkBarrier {
 public:
  ForkBarrier() { Raise(); }
  ~ForkBarrier() { Lower(); }
  ForkBarrier(const ForkBarrier&) = delete;
  ForkBarrier& operator=(const ForkBarrier&) = delete;

  // For work that does not fit one scope.
  static void Raise();
  static void Lower();

  // Waits for the barriers of other threads, and makes their next ones wait.
  static void Exclude();
  static void Readmit();
  static void ReadmitInChild();
};

}  // namespace pcache
