#pragma once

#include <condition_variable>
#include <deque>
#include <map>
#include <memory>
#include <mutex>
#include <thread>
#include <vector>

#include "proto/rpc.pb.h"
#include "rpc/rdma/port.h"

namespace pcache::rpc {

// The size of a part of an offer, which is on the wire.
inline constexpr size_t kOfferPartBytes = kMiB;

// One RDMA device, with a pool of registered buffers and a thread that drives it. Thread-safe.
//
// Bytes are copied through the pool at both ends. A read cannot be cancelled, so it may land long
// after its caller has left; and a peer is never given a key to a program's own memory.
class Device : public std::enable_shared_from_this<Device> {
  struct Slot;

 public:
  // While one lives, a peer that has its offer can read those bytes and no others.
  class Grant {
   public:
    explicit Grant(std::shared_ptr<Device> device);
    ~Grant();
    Grant(const Grant&) = delete;
    Grant& operator=(const Grant&) = delete;

    [[nodiscard]] Device& device() const { return *device_; }
    pb::Offer offer;

   private:
    friend class Device;

    const std::shared_ptr<Device> device_;
    std::vector<Slot*> slots_;
    std::vector<Region> regions_;
  };

  // The pool grows to `pool_bytes` as it is needed.
  [[nodiscard]] static Result<std::shared_ptr<Device>> Open(const PortSpec& spec,
                                                            size_t pool_bytes);
  ~Device();

  // These two fail with kWouldBlock, at once, if the pool has no room.
  [[nodiscard]] Result<std::unique_ptr<Grant>> Lend(ByteView bytes);
  // Gives up after `patience` without a part arriving. Ignore `out` on failure.
  [[nodiscard]] Status Fetch(const pb::Offer& offer, ByteBuffer out, Duration patience);

  void NoteOutcome(bool worked);
  // Whether a new one should take its place: it keeps failing, knows too many peers, or has lost
  // its pool to reads that never ended.
  [[nodiscard]] bool IsWorn();

  [[nodiscard]] const PortSpec& spec() const { return port_->spec(); }

 private:
  class Reads;

  Device(std::unique_ptr<Port> port, size_t most_slots);

  [[nodiscard]] Result<Slot*> TakeSlot();
  void GiveBack(Slot& slot);
  [[nodiscard]] Result<fi_addr_t> Resolve(const std::string& endpoint);
  void CountTransfers(int change);
  void Drive();

  std::unique_ptr<Port> port_;
  const size_t most_slots_;

  std::mutex mutex_;  // Guards the rest but for the thread, and the state of each slot.
  std::condition_variable has_transfers_;
  std::vector<std::unique_ptr<Slot>> slots_;
  std::vector<Slot*> free_;
  std::map<std::string, fi_addr_t> peers_;
  int transfers_ = 0;
  size_t abandoned_ = 0;
  int failures_ = 0;  // In a row.
  bool stopping_ = false;

  std::thread driver_;
};

}  // namespace pcache::rpc
