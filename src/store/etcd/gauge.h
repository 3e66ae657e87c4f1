#pragma once

#include <atomic>

#include "base/periodic.h"
#include "store/etcd/client.h"

namespace pcache::store::etcd {

// Keeps an eye on how full etcd is, so that the store stops growing short of the quota. Past the
// quota etcd would refuse every write, those that free space or keep a master elected included.
// Thread-safe.
class Gauge {
 public:
  // `client` must outlive the gauge. `quota_bytes` is for members that do not report theirs.
  Gauge(Client& client, uint64_t quota_bytes);

  [[nodiscard]] Usage UsageOf(const pb::StatusReply& status) const;
  [[nodiscard]] static bool IsNearlyFull(const Usage& usage);

  // Asks etcd.
  [[nodiscard]] Result<Usage> Measure();
  // Fails with kNoSpace if etcd was nearly full when last measured.
  [[nodiscard]] Status CheckRoom() const;
  // Brings the next measurement forward when much is being written.
  void Wrote(const Commit& commit);

 private:
  Client& client_;
  const uint64_t assumed_quota_bytes_;
  std::atomic<uint64_t> used_bytes_ = 0;
  std::atomic<uint64_t> quota_bytes_;
  std::atomic<uint64_t> unmeasured_bytes_ = 0;
  Periodic thread_;
};

}  // namespace pcache::store::etcd
