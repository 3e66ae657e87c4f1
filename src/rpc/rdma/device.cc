#include "rpc/rdma/device.h"

#include <sys/mman.h>

#include <algorithm>
#include <atomic>
#include <cstring>

#include "base/cancel.h"
#include "base/hash.h"
#include "base/start_thread.h"
#include "base/thread_pool.h"

namespace pcache::rpc {
namespace {

// Copying one part overlaps the reading of the next few.
constexpr size_t kPartsInFlight = 4;
// Small enough that the checksum finds the copy in the processor's cache.
constexpr size_t kCopyStride = 128 * kKiB;
constexpr Duration kBusyProgressWait = 10ms;
// An idle device only has to notice that peers have gone.
constexpr Duration kIdleProgressPause = 100ms;
constexpr Duration kStartReadPause = 200us;
constexpr int kFailuresOfWornDevice = 4;
constexpr size_t kPeersOfWornDevice = 8192;
// Each keeps its memory for good, so after so many a device waits for its reads to end.
constexpr int kMostBuriedPorts = 2;

constinit std::atomic<int> buried_ports = 0;

// Keeps it for the life of the process.
template <typename Remains>
void Bury(Remains remains) {
  static auto* const kGraveyard = new std::vector<Remains>;
  static std::mutex mutex;
  const std::scoped_lock lock(mutex);
  kGraveyard->push_back(std::move(remains));
  ++buried_ports;
}

uint32_t CopyAndChecksum(ByteView from, std::byte* to, uint32_t crc) {
  for (size_t at = 0; at < from.size(); at += kCopyStride) {
    const size_t count = std::min(kCopyStride, from.size() - at);
    std::memcpy(to + at, &from[at], count);
    crc = Crc32c({to + at, count}, crc);
  }
  return crc;
}

template <typename Bytes>
Bytes OfferPart(Bytes whole, size_t part) {
  const Bytes rest = whole.subspan(part * kOfferPartBytes);
  return rest.first(std::min(rest.size(), kOfferPartBytes));
}

size_t OfferPartsIn(size_t bytes) { return RoundUp(bytes, kOfferPartBytes) / kOfferPartBytes; }

}  // namespace

// The library hands back the context of a read, and so its slot.
struct Device::Slot : fi_context2 {
  enum class State : uint8_t { kIdle, kReading, kAbandoned };

  explicit Slot(void* memory)
      : fi_context2{}, bytes(static_cast<std::byte*>(memory), kOfferPartBytes) {}
  ~Slot() {
    local.handle.reset();
    munmap(bytes.data(), bytes.size());
  }
  Slot(const Slot&) = delete;
  Slot& operator=(const Slot&) = delete;

  const ByteBuffer bytes;
  Region local;
  State state = State::kIdle;
  Status outcome;
  std::condition_variable landed;
};

// The reads of one Fetch that have been started and not yet used, oldest first.
class Device::Reads {
 public:
  Reads(Device& device, fi_addr_t peer, Duration patience)
      : device_(device), peer_(peer), patience_(patience) {
    device_.CountTransfers(1);
  }
  ~Reads() {
    while (!slots_.empty()) DropOldest();
    device_.CountTransfers(-1);
  }
  Reads(const Reads&) = delete;
  Reads& operator=(const Reads&) = delete;

  [[nodiscard]] size_t size() const { return slots_.size(); }

  [[nodiscard]] Status Start(const pb::Offer::Part& part, size_t length) {
    Slot& slot = *slots_.emplace_back(PCACHE_TRY(device_.TakeSlot()));
    SetState(slot, Slot::State::kReading);
    for (const Instant deadline = Now() + patience_;;) {
      Status started = device_.port_->StartRead(slot.bytes.first(length), slot.local, peer_,
                                                part.address(), part.key(), slot);
      if (started) return {};
      if (Is(started, Code::kWouldBlock)) {
        started = Now() < deadline ? SleepFor(kStartReadPause)
                                   : Fail(Code::kUnavailable, "cannot connect to the peer");
      }
      if (started) continue;
      SetState(slot, Slot::State::kIdle);
      return started;
    }
  }

  [[nodiscard]] Result<ByteView> AwaitOldest() {
    Slot& slot = *slots_.front();
    std::unique_lock lock(device_.mutex_);
    PCACHE_TRY(WaitUntil(slot.landed, lock, Now() + patience_,
                         [&] { return slot.state == Slot::State::kIdle; }));
    PCACHE_TRY(slot.outcome);
    return slot.bytes;
  }

  void DropOldest() {
    device_.GiveBack(*slots_.front());
    slots_.pop_front();
  }

 private:
  void SetState(Slot& slot, Slot::State state) {
    const std::scoped_lock lock(device_.mutex_);
    slot.state = state;
  }

  Device& device_;
  const fi_addr_t peer_;
  const Duration patience_;
  std::deque<Slot*> slots_;
};

Device::Grant::Grant(std::shared_ptr<Device> device) : device_(std::move(device)) {
  device_->CountTransfers(1);
}

Device::Grant::~Grant() {
  regions_.clear();  // Before anything else can be put in the slots.
  for (Slot* slot : slots_) device_->GiveBack(*slot);
  device_->CountTransfers(-1);
}

Result<std::shared_ptr<Device>> Device::Open(const PortSpec& spec, size_t pool_bytes) {
  const size_t slots = std::max<size_t>(pool_bytes / kOfferPartBytes, 1);
  std::shared_ptr<Device> device(new Device(PCACHE_TRY(Port::Open(spec)), slots));
  const Result<Slot*> first = device->TakeSlot();
  if (!first) return Wrap(first.error(), spec.name());
  device->GiveBack(**first);
  return device;
}

Device::Device(std::unique_ptr<Port> port, size_t most_slots)
    : port_(std::move(port)), most_slots_(most_slots), driver_(StartThread([this] { Drive(); })) {}

Device::~Device() {
  {
    const std::scoped_lock lock(mutex_);
    stopping_ = true;
  }
  has_transfers_.notify_one();
  driver_.join();
  if (abandoned_ == 0) {
    port_->Stop();
    return;
  }
  // Some providers crash if an endpoint is closed in the middle of a read, so this one never is.
  std::erase_if(slots_, [](const auto& slot) { return slot->state == Slot::State::kIdle; });
  Bury(std::pair(std::move(port_), std::move(slots_)));
}

Result<std::unique_ptr<Device::Grant>> Device::Lend(ByteView bytes) {
  auto grant = std::make_unique<Grant>(shared_from_this());
  const size_t parts = OfferPartsIn(bytes.size());
  while (grant->slots_.size() < parts) grant->slots_.push_back(PCACHE_TRY(TakeSlot()));
  pb::Offer& offer = grant->offer;
  for (size_t i = 0; i < parts; ++i) {
    const ByteView source = OfferPart(bytes, i);
    const ByteBuffer copy = grant->slots_[i]->bytes.first(source.size());
    offer.set_crc(CopyAndChecksum(source, copy.data(), offer.crc()));
    const Region& region =
        grant->regions_.emplace_back(PCACHE_TRY(port_->Register(copy, Port::Reach::kPeersReads)));
    pb::Offer::Part& part = *offer.add_parts();
    part.set_address(region.address);
    part.set_key(region.key);
  }
  offer.set_length(bytes.size());
  offer.set_endpoint(port_->endpoint_name());
  offer.set_network(std::string(spec().network()));
  offer.set_device(std::string(spec().name()));
  return grant;
}

Status Device::Fetch(const pb::Offer& offer, ByteBuffer out, Duration patience) {
  const size_t parts = OfferPartsIn(out.size());
  if (std::cmp_not_equal(offer.parts_size(), parts)) return Fail(Code::kInvalid, "malformed offer");
  Reads reads(*this, PCACHE_TRY(Resolve(offer.endpoint())), patience);
  uint32_t crc = 0;
  for (size_t done = 0; done < parts; ++done) {
    while (done + reads.size() < parts && reads.size() < kPartsInFlight) {
      const size_t next = done + reads.size();
      Status started =
          reads.Start(offer.parts(static_cast<int>(next)), OfferPart(out, next).size());
      if (Is(started, Code::kWouldBlock) && reads.size() > 0) break;
      PCACHE_TRY(std::move(started));
    }
    const ByteBuffer room = OfferPart(out, done);
    crc = CopyAndChecksum(PCACHE_TRY(reads.AwaitOldest()).first(room.size()), room.data(), crc);
    reads.DropOldest();
  }
  if (crc != offer.crc()) return Fail(Code::kCorrupt, "a payload failed its checksum");
  return {};
}

void Device::NoteOutcome(bool worked) {
  const std::scoped_lock lock(mutex_);
  failures_ = worked ? 0 : failures_ + 1;
}

bool Device::IsWorn() {
  const std::scoped_lock lock(mutex_);
  if (abandoned_ > 0) return abandoned_ == most_slots_ && buried_ports < kMostBuriedPorts;
  return failures_ >= kFailuresOfWornDevice || peers_.size() >= kPeersOfWornDevice;
}

Result<Device::Slot*> Device::TakeSlot() {
  const std::scoped_lock lock(mutex_);
  if (!free_.empty()) {
    Slot* const slot = free_.back();
    free_.pop_back();
    return slot;
  }
  if (slots_.size() >= most_slots_) return Fail(Code::kWouldBlock, "every buffer is in use");
  void* const memory =
      mmap(nullptr, kOfferPartBytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (memory == MAP_FAILED) return FailErrno(errno, "allocate a buffer");
  madvise(memory, kOfferPartBytes, MADV_DONTFORK);  // A fork would copy all that is pinned.
  auto slot = std::make_unique<Slot>(memory);
  slot->local = PCACHE_TRY(port_->Register(slot->bytes, Port::Reach::kOwnReads));
  return slots_.emplace_back(std::move(slot)).get();
}

void Device::GiveBack(Slot& slot) {
  const std::scoped_lock lock(mutex_);
  if (slot.state == Slot::State::kIdle) {
    free_.push_back(&slot);
  } else {
    slot.state = Slot::State::kAbandoned;
    ++abandoned_;
  }
}

Result<fi_addr_t> Device::Resolve(const std::string& endpoint) {
  const std::scoped_lock lock(mutex_);
  if (const auto known = peers_.find(endpoint); known != peers_.end()) return known->second;
  return peers_.emplace(endpoint, PCACHE_TRY(port_->AddPeer(endpoint))).first->second;
}

void Device::CountTransfers(int change) {
  const std::scoped_lock lock(mutex_);
  transfers_ += change;
  if (transfers_ > 0) has_transfers_.notify_one();
}

void Device::Drive() {
  NameThisThread("pcache-rdma");
  std::unique_lock lock(mutex_);
  while (!stopping_) {
    const bool busy = transfers_ > 0;
    lock.unlock();
    std::vector<Port::Completion> done = port_->Progress(busy ? kBusyProgressWait : 0ms);
    lock.lock();
    for (auto& [context, outcome] : done) {
      if (context == nullptr) continue;  // An error that belongs to no read.
      Slot& slot = *static_cast<Slot*>(context);
      if (std::exchange(slot.state, Slot::State::kIdle) == Slot::State::kAbandoned) {
        --abandoned_;
        free_.push_back(&slot);
      }
      slot.outcome = std::move(outcome);
      slot.landed.notify_one();
    }
    if (!done.empty()) continue;
    has_transfers_.wait_for(lock, kIdleProgressPause, [&] { return stopping_ || transfers_ > 0; });
  }
}

}  // namespace pcache::rpc
