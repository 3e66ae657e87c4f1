#pragma once

#include <unistd.h>

#include <atomic>
#include <memory>
#include <mutex>
#include <optional>
#include <vector>

#include "base/bytes.h"
#include "base/lru_cache.h"
#include "base/periodic.h"
#include "proto/rpc.pb.h"
#include "rpc/rdma/choice.h"

namespace pcache::rpc {

class Device;

struct FabricOptions {
  FabricChoice choice;
  size_t memory_bytes = 64 * kMiB;  // Registered, over all the devices.
  Duration patience = 2s;           // For a connection, and for each MiB.
  Duration first_rest = 1s;         // After a failure. It doubles with each further one.
  Duration upkeep_interval = 5s;    // Between tries at opening a device.
};

// A process that takes offers. All zeros for one that does not.
struct FabricPeer {
  uint64_t id = 0;
  uint64_t kind = 0;
};

// A process's RDMA devices: which of them a payload takes, and which have been failing. It also
// counts the payloads that go by TCP. Thread-safe. In a forked child it has no devices.
// Tests derive from it to strike in the middle of a transfer.
class Fabric {
 public:
  // An offer that is open. Destruction withdraws it.
  class Lending {
   public:
    virtual ~Lending() = default;

    [[nodiscard]] virtual const pb::Offer& offer() const = 0;
    // With what the peer's Fetch returned.
    virtual void Settle(const Status& fetched) = 0;
    // Instead, if either end has left the call. A hedged read does so long before a Fetch fails.
    virtual void NoteSilence() = 0;
  };

  // Loads nothing yet.
  explicit Fabric(FabricOptions options);
  virtual ~Fabric();

  // Opens the devices in the background, unless it has already.
  void Start();
  // For a process that will not call Start, so that it can say why.
  void Forgo(std::string reason);

  [[nodiscard]] FabricPeer self() const;

  // Null if the payload had better go by TCP.
  [[nodiscard]] std::unique_ptr<Lending> Lend(FabricPeer peer, ByteView payload);
  // Fails with kWouldBlock if it is merely not able to now. Ignore `out` on failure.
  [[nodiscard]] virtual Status Fetch(const pb::Offer& offer, ByteBuffer out);

  void CountTcp(size_t sent_bytes, size_t received_bytes);
  [[nodiscard]] pb::TransportStatus Report();

 private:
  class OpenLending;
  // From one of our devices to one peer.
  struct Path {
    uint32_t turn = 0;
    int failures = 0;  // In a row.
    Instant rest_until;
  };

  [[nodiscard]] bool IsOurs() const { return owner_ == getpid(); }
  void Upkeep();
  [[nodiscard]] Status OpenDevices();
  // Nothing while the path rests. After that it is for one caller at a time, until it works.
  [[nodiscard]] std::optional<uint32_t> ClaimTurn(uint64_t path);
  [[nodiscard]] Duration RestAfter(int failures) const;
  void NotePath(uint64_t path, uint32_t turn, bool worked);
  void NoteOutcome(Device& device, const Status& outcome);
  [[nodiscard]] std::vector<std::shared_ptr<Device>> devices();

  const FabricOptions options_;
  const pid_t owner_ = getpid();
  const uint64_t id_;
  std::atomic<uint64_t> kind_ = 0;  // While it has a device.
  std::atomic<bool> started_ = false;
  std::atomic<size_t> next_device_ = 0;
  std::atomic<uint64_t> rdma_sent_ = 0;
  std::atomic<uint64_t> rdma_received_ = 0;
  std::atomic<uint64_t> tcp_sent_ = 0;
  std::atomic<uint64_t> tcp_received_ = 0;

  std::mutex mutex_;                              // Guards the rest but for the thread.
  std::vector<std::shared_ptr<Device>> devices_;  // Null for one that did not open.
  LruCache<uint64_t, Path> paths_;                // Those that have ever failed.
  std::string obstacle_;
  std::string last_error_;
  bool failing_ = false;
  uint64_t fallbacks_ = 0;

  std::optional<Periodic> keeper_;
};

// Whether that process would now try RDMA, and expect it to work.
[[nodiscard]] inline bool UsesRdma(const pb::TransportStatus& status) {
  return !status.devices().empty() && !status.failing();
}

}  // namespace pcache::rpc
