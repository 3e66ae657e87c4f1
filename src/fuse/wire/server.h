#pragma once

#include <atomic>
#include <condition_variable>
#include <functional>
#include <list>
#include <memory>
#include <mutex>
#include <optional>
#include <set>
#include <span>
#include <thread>

#include "base/clock.h"
#include "base/unique_fd.h"
#include "fuse/wire/desk.h"
#include "fuse/wire/device.h"
#include "fuse/wire/linger.h"

namespace pcache::fuse {

// The wire loop: takes requests from the device and answers each on the thread that read it.
//
// Threads wait in epoll rather than in read(). The kernel wakes readers in rotation but epoll
// waiters newest first, so a single caller is always served by one warm thread, however many a
// burst has left behind. One thread is always kept free, so a blocked request delays no other.
//
// A handler runs in a CancelScope that ends when its caller is interrupted.
class Server {
 public:
  using Handler = std::function<Reply(Request&)>;

  // Requests wait in the kernel while those in progress occupy `memory_bytes`. With an `estate` it
  // keeps them there, and begins with those that an earlier daemon left `unanswered`.
  [[nodiscard]] static Result<std::unique_ptr<Server>> Start(
      Device& device, Handler handler, uint64_t memory_bytes, Estate* estate = nullptr,
      std::span<const Unanswered> unanswered = {});
  // Cancels the requests in progress and waits for them.
  ~Server();
  Server(const Server&) = delete;
  Server& operator=(const Server&) = delete;

  // From then on, every request that blocks is cancelled.
  void CancelAt(Instant when) { cancel_at_ = when; }

  // Takes no more requests, and gives those in progress until then to finish.
  void Drain(Instant deadline);

  [[nodiscard]] bool ended() const { return ended_; }
  [[nodiscard]] uint64_t requests() const { return requests_; }

 private:
  struct Thread {
    Thread(Estate* estate, size_t number) : number(number), desk(estate, number) {}

    const size_t number;
    const Desk desk;
    std::thread thread;
    uint64_t unique = 0;  // The request in progress, or 0. Guarded by mutex_.
    // When that request is to be cancelled.
    std::atomic<Instant> cancel_at = Instant::max();
    Instant interruptible_at;     // Guarded by mutex_.
    uint64_t resident_bytes = 0;  // Of its buffer. Guarded by mutex_.
    bool finished = false;        // Guarded by mutex_.
  };

  Server(Device& device, Handler handler, uint64_t memory_bytes, Estate* estate);

  // Both need mutex_.
  void Spawn();
  void SpawnAt(size_t desk, bool inherits);
  void Run(Thread& self, bool inherits);
  void PrepareForCrash(Thread& self);
  // Nothing when this thread should end.
  std::optional<Request> NextRequest(ByteBuffer buffer, bool quiet);
  std::optional<Request> Receive(ByteBuffer buffer);
  // False when this thread should end.
  bool AwaitRequest();
  // Returns whether the mount is now quiet, with no other request in progress.
  bool Serve(Thread& self, Request& request);
  void Interrupt(Request& request);
  void StopThreads();

  Device& device_;
  const Handler handler_;
  const uint64_t memory_bytes_;
  Estate* const estate_;
  UniqueFd epoll_;
  UniqueFd stop_event_;
  Linger linger_;
  std::atomic<Instant> cancel_at_ = Instant::max();
  std::atomic<bool> ended_ = false;
  std::atomic<uint64_t> requests_ = 0;

  std::mutex mutex_;  // Guards everything below.
  std::condition_variable has_room_;
  std::list<Thread> threads_;
  std::set<size_t> desks_taken_;
  size_t free_threads_ = 0;
  uint64_t busy_bytes_ = 0;
  uint64_t resident_bytes_ = 0;
  bool stopping_ = false;
};

}  // namespace pcache::fuse
