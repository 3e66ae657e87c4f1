#pragma once

#include <condition_variable>
#include <map>
#include <mutex>

#include "base/thread_pool.h"
#include "base/trace.h"
#include "master/listing/sidecar.h"
#include "master/tree.h"

namespace pcache::master {

// Lists directories in the background, each once however many ask. Thread-safe.
class Lister {
 public:
  explicit Lister(Context& context);

  // Does what a transaction asked for. An old listing that cannot be replaced soon is accepted.
  [[nodiscard]] Status Run(const Errand& errand, Findings& findings);

  // Returns at once.
  void StartListing(const pb::Inode& directory);

  // Lists a directory that a walk is likely to enter next, unless it turns out to be huge.
  void Prefetch(Child directory);

  // Returns once a listing that began after the call is in place.
  [[nodiscard]] Status Refresh(Ino directory);

 private:
  struct Flight {
    Instant began = Now();
    int64_t sidecars_not_before_ns = 0;
    bool wanted = true;  // False while it is only a prefetch.
    size_t pages = 0;    // That had another after them.
    std::optional<Status> outcome;
    std::shared_ptr<const SidecarItems> sidecar;  // For probes.
    Trace trace;
  };
  using FlightPtr = std::shared_ptr<Flight>;

  FlightPtr Join(Ino directory, int64_t sidecars_not_before_ns);
  void Fly(Ino directory, Flight& flight);
  Status List(Ino ino, Flight& flight);
  Status AwaitListing(const Errand& errand, Findings& findings);
  Status AwaitRelisting(Ino directory);
  Status Record(const pb::Inode& directory);
  [[nodiscard]] int64_t RecentNs() const;

  Context& context_;
  SidecarReader sidecars_;

  std::mutex mutex_;  // Guards the two below, and every Flight.
  std::map<Ino, FlightPtr> flights_;
  bool origin_troubled_ = false;
  std::condition_variable progress_;

  ThreadPool demanded_;
  ThreadPool prefetched_;
};

}  // namespace pcache::master
