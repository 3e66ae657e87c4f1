#pragma once

#include <condition_variable>
#include <deque>
#include <memory>
#include <mutex>
#include <optional>
#include <unordered_map>

#include "base/thread_pool.h"
#include "client/router/write_chain.h"

namespace pcache::client {

// The blobs that a client is writing, and their bytes that have yet to go down a chain. Stripes are
// sent in parallel, each in order. Thread-safe, but one blob has one writer at a time.
class WriteWindow {
 public:
  WriteWindow(cluster::View& view, WorkerId home, uint64_t capacity_bytes, Duration patience);

  // Comes before each Add, and begins the blob at offset 0. Says whether home has all of it so far.
  [[nodiscard]] Result<bool> Admit(BlobId id, uint64_t offset, const std::string& grant);
  // Waits for room. `at_home` says that home took these bytes too.
  [[nodiscard]] Status Add(BlobId id, ByteView bytes, bool at_home);
  // Sends what is waiting for more, and returns when nothing added so far is still on its way.
  [[nodiscard]] Status Push(std::span<const BlobId> ids);
  // Drops what is unsent. Returns the blob's grant, or nothing if home never had any of it.
  std::optional<std::string> Forget(BlobId id);

  // After Push: who was given the stripe's first `length` bytes, or why nobody was. Nothing for a
  // blob that is not being written.
  [[nodiscard]] Result<std::optional<std::vector<WorkerId>>> Recipients(BlobId id, uint32_t stripe,
                                                                        uint32_t length);
  [[nodiscard]] std::string GrantOf(BlobId id);

 private:
  using Lock = std::unique_lock<std::mutex>;

  struct Stripe {
    explicit Stripe(WriteChain new_chain) : chain(std::move(new_chain)) {}

    WriteChain chain;  // Only its sender uses it, without the lock.
    std::vector<WorkerId> members;
    std::deque<std::string> parcels;
    uint64_t added = 0;
    uint64_t sent = 0;
    uint64_t due = 0;  // Up to here, bytes do not wait for more.
    bool sending = false;
  };
  struct Blob {
    std::string grant;
    uint64_t length = 0;
    uint64_t home_length = 0;
    std::deque<Stripe> stripes;
    size_t senders = 0;
    std::optional<Error> failure;  // Nothing more is sent.
  };
  using BlobPtr = std::shared_ptr<Blob>;

  Status AddToStripe(Lock& lock, BlobId id, const BlobPtr& blob, ByteView bytes, bool needed);
  void Hurry(const BlobPtr& blob);
  void Send(Blob& blob, Stripe& stripe);
  void GiveUp(Blob& blob, Error cause);

  cluster::View& view_;
  const WorkerId home_;
  const uint64_t capacity_bytes_;
  const Duration patience_;

  std::mutex
      mutex_;  // Guards the next three, and all that is in the blobs. Never held over a call.
  std::unordered_map<BlobId, BlobPtr> blobs_;
  uint64_t used_bytes_ = 0;
  std::vector<std::string> spares_;  // Of sent parcels: a new one faults in every page.
  std::condition_variable progressed_;

  ChainTraffic traffic_;
  ThreadPool senders_;
};

}  // namespace pcache::client
