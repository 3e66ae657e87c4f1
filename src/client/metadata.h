#pragma once

#include <condition_variable>
#include <functional>
#include <list>
#include <mutex>

#include "client/metadata_cache.h"
#include "client/session.h"
#include "proto/rules.pb.h"

namespace pcache::client {

// The namespace as this client knows it: a cache in front of the master, kept right by the master's
// feed of changes. Thread-safe.
class Metadata {
 public:
  using Listener = std::function<void(const pb::Change&)>;

  struct Entry {
    std::string name;
    Snapshot node;
    bool persisted = false;
  };
  struct Page {
    std::vector<Entry> entries;
    bool more = false;
  };

  Metadata(Session& session, Revision revision, uint64_t memory_bytes, bool has_rules)
      : session_(session), cache_(memory_bytes), applied_(revision), has_rules_(has_rules) {}

  // Applies every change so far.
  [[nodiscard]] Status CatchUp();
  // Applies every change up to `revision`, which costs the master less.
  [[nodiscard]] Status CatchUpTo(Revision revision);
  // Applies the changes that the master has at hand, first waiting up to `wait` for there to be
  // one.
  [[nodiscard]] Status Follow(Duration wait);
  [[nodiscard]] Revision applied() const { return applied_; }
  // Whether the master has left a catch-up unanswered for a while.
  [[nodiscard]] bool IsOutOfTouch() const;

  // `listener` hears each change after the cache has. A change with no revision means "everything".
  [[nodiscard]] std::shared_ptr<void> Subscribe(Listener listener);

  // `with_state` goes past the cache.
  [[nodiscard]] Result<Entry> Lookup(const NodeRef& directory, std::string_view name,
                                     bool with_state = false);
  [[nodiscard]] Result<Snapshot> Get(const NodeRef& ref);
  [[nodiscard]] Result<Page> ReadDirectory(const NodeRef& directory, std::string_view after,
                                           bool with_state = false);
  [[nodiscard]] Status Relist(const NodeRef& directory);
  [[nodiscard]] bool has_rules() const { return has_rules_; }
  [[nodiscard]] Result<pb::Limits> GetLimits(const NodeRef& node);

  // Takes in the master's answer to a change of ours, so that later calls see that change.
  [[nodiscard]] Result<Snapshot> Accept(Result<pb::NodeReply> reply);

  [[nodiscard]] const MetadataCache& cache() const { return cache_; }

 private:
  Status Fetch(Duration wait);
  void Apply(const pb::WatchReply& reply);

  Session& session_;
  MetadataCache cache_;
  std::atomic<Revision> applied_;
  std::atomic<bool> has_rules_;
  std::atomic<Instant> unanswered_since_ = Instant::max();

  std::mutex rounds_mutex_;  // Guards the three below, which let callers share a catch-up.
  uint64_t rounds_begun_ = 0;
  uint64_t last_good_round_ = 0;
  bool in_round_ = false;
  std::condition_variable round_ended_;
  std::mutex apply_mutex_;  // Keeps changes in order, and guards listeners_.
  std::list<Listener> listeners_;
};

}  // namespace pcache::client
