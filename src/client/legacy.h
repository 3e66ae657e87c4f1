#pragma once

#include <functional>
#include <list>
#include <mutex>
#include <vector>

#include "base/estate.h"
#include "base/ids.h"
#include "client/client.h"
#include "proto/estate.pb.h"

namespace pcache::client {

// What a mount's earlier client left in the estate, and the way for this one to leave the same.
// With it a client goes on with its predecessor's leases, and so its locks and unlinked files, and
// commits what that had accepted. While the estate is resuming, opening a file means opening it
// again. Thread-safe.
class Legacy {
 public:
  struct Writer {
    pb::WriterNote note;
    std::vector<pb::ChangeNote> changes;  // In order.
  };

  // `estate` must outlive it, and it the clients.
  explicit Legacy(Estate& estate);

  [[nodiscard]] Estate& estate() const { return estate_; }
  [[nodiscard]] const std::vector<LeaseId>& leases() const { return leases_; }
  [[nodiscard]] const std::vector<Writer>& writers() const { return writers_; }
  [[nodiscard]] const std::vector<pb::LockNote>& locks() const { return locks_; }

  // For a client, until it drops the result.
  [[nodiscard]] Client::Subscription Enlist(std::function<Status()> commit);
  // Commits every client's writes, since some may be only in this process's own memory.
  [[nodiscard]] Status CommitAll();

 private:
  Estate& estate_;
  std::vector<LeaseId> leases_;
  std::vector<Writer> writers_;
  std::vector<pb::LockNote> locks_;
  std::mutex mutex_;
  std::list<std::function<Status()>> committers_;  // Guarded by mutex_.
};

}  // namespace pcache::client
