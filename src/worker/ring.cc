#include "worker/ring.h"

#include <liburing.h>

#include <atomic>
#include <thread>

#include "base/clock.h"
#include "base/log.h"

namespace pcache::worker {
namespace {

constexpr unsigned kRingEntries = 256;

constinit std::atomic<bool> rings_forbidden = false;

class ThreadRing {
 public:
  ThreadRing() : error_(-io_uring_queue_init(kRingEntries, &ring_, 0)) {
    // Other failures are shortages, which a later thread may not meet.
    const bool lasting = error_ == ENOSYS || error_ == EPERM || error_ == EACCES;
    if (lasting && !rings_forbidden.exchange(true)) {
      LogInfo("{}; threads will read the disks instead",
              FailErrno(error_, "io_uring").error().message);
    }
  }
  ~ThreadRing() {
    if (error_ == 0) io_uring_queue_exit(&ring_);
  }
  ThreadRing(const ThreadRing&) = delete;
  ThreadRing& operator=(const ThreadRing&) = delete;

  [[nodiscard]] bool works() const { return error_ == 0; }

  // Never returns while the kernel may still write to a buffer.
  void Run(std::span<RingRead> reads) {
    for (size_t queued = 0, done = 0; done < reads.size();) {
      for (; queued < reads.size() && queued - done < kRingEntries; ++queued) Queue(reads[queued]);
      // Few wake-ups, but with enough left in flight to keep the disk busy.
      const size_t in_flight = queued - done;
      const size_t wanted = queued == reads.size() ? in_flight : in_flight / 2;
      if (io_uring_submit_and_wait(&ring_, wanted) < 0) std::this_thread::sleep_for(100us);
      for (io_uring_cqe* entry = nullptr; io_uring_peek_cqe(&ring_, &entry) == 0; ++done) {
        static_cast<RingRead*>(io_uring_cqe_get_data(entry))->result = entry->res;
        io_uring_cqe_seen(&ring_, entry);
      }
    }
  }

 private:
  void Queue(RingRead& read) {
    io_uring_sqe* const entry = io_uring_get_sqe(&ring_);
    io_uring_prep_read(entry, read.fd, read.out.data(), read.out.size(), read.offset);
    io_uring_sqe_set_data(entry, &read);
  }

  io_uring ring_{};
  const int error_;
};

}  // namespace

Status ReadThroughRing(std::span<RingRead> reads) {
  if (!rings_forbidden) {
    thread_local ThreadRing ring;
    if (ring.works()) {
      ring.Run(reads);
      return {};
    }
  }
  return Fail(Code::kUnsupported, "there is no io_uring");
}

}  // namespace pcache::worker
