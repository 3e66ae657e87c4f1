#pragma once

#include <deque>
#include <mutex>
#include <vector>

#include "store/etcd/client.h"
#include "store/etcd/gauge.h"

namespace pcache::store::etcd {

// Does for etcd what an operator would: compacts its history, defragments its members and clears
// its space alarm. Thread-safe.
class Upkeep {
 public:
  // Both must outlive this.
  Upkeep(Client& client, Gauge& gauge) : client_(client), gauge_(gauge) {}

  // Does what is due, unless another thread is at it. What the user may not do is left out, with
  // one warning. Waits for a defragmentation, which can take a minute.
  [[nodiscard]] Status Run();

 private:
  struct Member {
    size_t index = 0;
    pb::StatusReply status;
    Usage usage;
  };
  struct Sample {
    Instant time;
    Revision revision = 0;
  };

  Result<std::vector<Member>> Survey();
  Result<std::vector<pb::Alarm>> SpaceAlarms(const std::vector<Member>& members);
  Status Tend();
  Status Compact(const std::vector<Member>& members, bool urgent);
  Status Defragment(std::vector<Member> members, bool urgent);
  Status Disarm(const std::vector<pb::Alarm>& alarms);
  Status Forgive(Status status, std::string_view attempt);

  Client& client_;
  Gauge& gauge_;

  std::mutex mutex_;  // Guards everything below.
  std::deque<Sample> samples_;
  Revision compacted_ = 0;
  Instant compacted_at_;
  Revision defragmented_ = 0;  // What had been compacted at the last urgent defragmentation.
  Instant next_defragmentation_;
  bool warned_ = false;
};

}  // namespace pcache::store::etcd
