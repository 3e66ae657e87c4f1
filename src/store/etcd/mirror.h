#pragma once

#include <condition_variable>
#include <memory>
#include <mutex>
#include <optional>
#include <vector>

#include "base/periodic.h"
#include "store/etcd/client.h"
#include "store/etcd/layout.h"
#include "store/rocks_table.h"

namespace pcache::store::etcd {

// Keeps a local table equal to the store in etcd as of some recent revision: loads it, follows a
// watch, and loads it again if etcd has compacted what the watch missed. Thread-safe.
class Mirror {
 public:
  // All three must outlive the mirror.
  Mirror(Client& client, const Layout& layout, RocksTable& table);

  // Call once, first. Creates the store if there is none, loads it and starts to follow.
  [[nodiscard]] Status Start();

  // The revision that created the store.
  [[nodiscard]] Revision created() const { return created_; }

  // The revision of the newest commit, from etcd. Fails with kCorrupt, for good, once etcd turns
  // out to have lost or changed a history that was seen before.
  [[nodiscard]] Result<Revision> FetchRevision();
  // Waits, however long it takes, until the table has reached `revision`. Restarts a silent watch.
  [[nodiscard]] Status CatchUp(Revision revision);
  // Gives the table a moment to reach a revision whose event should be on its way.
  void AwaitBriefly(Revision revision);
  // Why the table is behind.
  [[nodiscard]] std::unexpected<Error> Lagging();
  // Fails once FetchRevision has failed for good.
  [[nodiscard]] Status CheckIntact();

  // Looks out for the transaction with this nonce, in place of any earlier one.
  void LookFor(uint64_t nonce);
  // Its revision; 0 if the table has not passed it; nothing if a load may have skipped it.
  [[nodiscard]] std::optional<Revision> Sighting();

 private:
  struct Position {
    Head head;
    Revision etcd_revision = 0;  // At which that was the head.
  };

  Result<Position> ReadHead(Revision at);
  Result<Position> ReadNewestHead();
  std::unexpected<Error> Break(std::string_view evidence);

  Duration Step();
  Status Load();
  Status Follow();
  Status Receive(pb::WatchReply& reply);
  Status ApplyRevision(const std::vector<pb::Event*>& events);
  void Publish(const Head& head);

  Client& client_;
  const Layout& layout_;
  RocksTable& table_;
  Revision created_ = 0;  // These two are set by Start.
  uint64_t cluster_id_ = 0;

  // Only for the thread that follows.
  Position position_;
  bool loaded_ = false;

  std::mutex mutex_;  // Guards the rest, but for the thread.
  std::condition_variable progressed_;
  Revision reached_ = 0;
  Head newest_;  // The newest seen in any way.
  uint64_t progress_ = 0;
  std::optional<Client::Turn> watching_;
  std::string trouble_;
  Status intact_;
  uint64_t wanted_nonce_ = 0;
  std::optional<Revision> sighting_;

  std::optional<Periodic> thread_;
};

}  // namespace pcache::store::etcd
