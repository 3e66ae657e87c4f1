#pragma once

#include <atomic>
#include <functional>
#include <memory>
#include <mutex>
#include <vector>

#include "base/periodic.h"
#include "base/trace.h"
#include "cli/json.h"
#include "cli/session.h"
#include "proto/trace.pb.h"

namespace pcache::cli {

// The requests that a PCache is serving: those at the session's mount, and those that reach a
// worker from other doors. With a mount that is its own worker, and otherwise every one.
class TraceFeed {
 public:
  struct Batch {
    std::vector<pb::TraceEvent> events;  // With paths as the user knows them.
    uint64_t dropped = 0;
  };

  // Tracing is on once it returns. `session` must outlive the result.
  [[nodiscard]] static Result<std::unique_ptr<TraceFeed>> Open(const Session& session);

  // What has come since the last call.
  [[nodiscard]] Batch Take();

 private:
  explicit TraceFeed(const Session& session) : session_(session) {}

  [[nodiscard]] Status Follow(std::shared_ptr<rpc::Channel> source);
  void Add(pb::TraceReply reply);

  const Session& session_;
  std::string mount_directory_;
  std::vector<pb::Link> links_;
  std::mutex mutex_;
  Batch batch_;  // Guarded by mutex_.
  std::vector<std::unique_ptr<Periodic>> followers_;
};

[[nodiscard]] Duration TimeOf(const pb::TraceEvent& event);
// The bytes that it read. An open stands for the reads that the kernel will answer by itself.
[[nodiscard]] uint64_t BytesReadBy(const pb::TraceEvent& event);

// Where the time of many requests went.
struct HopTotals {
  HopTimes times{};

  void Add(const pb::TraceEvent& event);
  [[nodiscard]] Duration total() const;
  [[nodiscard]] Hop largest() const;
  [[nodiscard]] unsigned PercentIn(Hop hop) const;
  // "origin 91%, disk 6%"
  [[nodiscard]] std::string Describe() const;
  [[nodiscard]] Json ToJson() const;
};

}  // namespace pcache::cli
