#pragma once

#include <atomic>
#include <mutex>
#include <optional>
#include <thread>

#include "base/stall.h"
#include "rpc/frame.h"
#include "rpc/network.h"
#include "rpc/payload_pool.h"

namespace pcache::rpc {

// Says why connections were closed, but not so often that a stranger can flood the log.
class RefusalLog {
 public:
  void Add(std::string_view peer, const Error& reason);

 private:
  std::mutex mutex_;  // Guards everything below.
  Instant period_end_;
  int logged_ = 0;  // In this period.
  uint64_t skipped_ = 0;
};

// What the sessions of one server share.
struct ServerState {
  Dispatcher& dispatcher;
  const ServeOptions options;
  const bool handshake;  // False on a one-node daemon's socket.
  const std::optional<TlsContext> tls;
  const UniqueFd stop_event;  // Readable from the moment `stopping` is set.
  std::atomic<bool> stopping = false;
  // Apart, because a call from this node keeps its buffer while it calls another node. With one
  // pool, two full servers would wait for each other.
  PayloadPool unix_buffers{options.buffer_bytes / 2};
  PayloadPool tcp_buffers{options.buffer_bytes / 2};
  RefusalLog refusals;
};

// One accepted connection, and the thread that runs its calls one after another. The methods are
// for the accepting thread, and none of them waits. Destruction waits for the thread.
class ServerSession {
 public:
  static constexpr Duration kTickInterval = 200ms;

  ServerSession(ServerState& server, UniqueFd socket);

  // Unless the peer is the wrong user, or there is no thread to be had.
  void Start();
  // Instead of Start.
  void Refuse(const Error& reason);

  // Tells the caller, at every other tick of a long call, that it is still running; unless it is
  // stalled, so that the caller gives up as on a dead server.
  void Tick();

  // Ends the connection if it is still in its handshake.
  void Evict();

  [[nodiscard]] bool is_stranger() const { return stranger_; }
  [[nodiscard]] bool has_ended() const { return ended_; }
  [[nodiscard]] Instant accepted() const { return accepted_; }

 private:
  // While one lives, the session's thread leaves the connection to Tick.
  class Working;

  [[nodiscard]] Status Identify();
  [[nodiscard]] std::string Caller();
  [[nodiscard]] Status Authenticate();
  [[nodiscard]] Status ServeCalls();
  [[nodiscard]] bool AwaitRequest();
  [[nodiscard]] Status ServeCall();
  [[nodiscard]] Result<std::unique_ptr<Message>> RunMethod(const FrameHead& head, Payload& payload);
  void HangUp(const pb::FrameHeader& last_words);

  ServerState& server_;
  Connection connection_;
  const Instant accepted_ = Now();
  std::string peer_ = "a local process";
  bool same_machine_ = true;
  std::string access_key_;
  std::shared_ptr<const void> token_ = std::make_shared<char>();  // For Payload::connection.
  std::atomic<bool> stranger_ = false;
  std::atomic<bool> ended_ = false;

  StallWatch stalls_;
  std::mutex working_mutex_;
  std::optional<int> working_ticks_;  // Guarded by working_mutex_.

  std::jthread thread_;  // Last, so that it is joined first.
};

}  // namespace pcache::rpc
