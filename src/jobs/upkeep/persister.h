#pragma once

#include <condition_variable>
#include <functional>
#include <mutex>

#include "base/periodic.h"
#include "proto/upkeep.pb.h"
#include "rpc/channel.h"

namespace pcache::jobs {

// Brings the origin up to date: goes round one link's queue, and hands out the keys that are due.
// A key is handed out again and again, until it is done.
class Persister {
 public:
  // Takes one page of keys. Returns false if the origin seems to be down, which ends the round.
  using HandOut =
      std::function<Result<bool>(const pb::ListWorkReply& due, Revision uploaded_before)>;

  Persister(rpc::Channel& master, HandOut hand_out);

  // The queue has changed, so the next round should not wait.
  void NoteChange();

 private:
  struct Round {
    bool waiting = false;  // Something is queued.
    bool origin_down = false;
    Duration handing_out{};
  };

  Duration Step();
  Result<Round> GoRound();

  rpc::Channel& master_;
  const HandOut hand_out_;

  std::mutex mutex_;
  bool changed_ = true;  // Since the last round began. Guarded by mutex_.
  std::condition_variable has_changed_;
  // The rounds' own.
  Instant next_round_;
  Instant next_thorough_round_;
  Periodic rounds_;
};

}  // namespace pcache::jobs
