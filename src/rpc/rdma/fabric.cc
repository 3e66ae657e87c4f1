#include "rpc/rdma/fabric.h"

#include <algorithm>
#include <tuple>

#include "base/hash.h"
#include "base/log.h"
#include "rpc/rdma/device.h"

namespace pcache::rpc {
namespace {

// For less, the extra round trip and the registration cost more than TCP's copies.
constexpr size_t kLeastOfferedBytes = 64 * kKiB;
constexpr Duration kTellingSilence = 20ms;
// With less, the larger payloads would never find room.
constexpr size_t kLeastPoolBytes = 8 * kMiB;
constexpr int kPathRestDoublings = 6;
constexpr size_t kRememberedPaths = 16'384;

std::string FirstObstacle(const FabricChoice& choice) {
  if (choice.provider.empty()) return "RDMA is turned off";
  return choice.MayFindDevices() ? "no worker has offered RDMA" : "this machine has no RDMA device";
}

}  // namespace

class Fabric::OpenLending final : public Lending {
 public:
  OpenLending(Fabric& fabric, uint64_t path, std::unique_ptr<Device::Grant> grant)
      : fabric_(fabric), path_(path), grant_(std::move(grant)) {}

  [[nodiscard]] const pb::Offer& offer() const override { return grant_->offer; }

  void Settle(const Status& fetched) override {
    if (Is(fetched, Code::kWouldBlock)) return;
    if (fetched) fabric_.rdma_sent_ += offer().length();
    fabric_.NotePath(path_, offer().turn(), fetched.has_value());
    fabric_.NoteOutcome(grant_->device(), fetched ? fetched : Wrap(fetched.error(), "at the peer"));
  }

  void NoteSilence() override {
    if (Now() - began_ >= kTellingSilence) Settle(Fail(Code::kUnavailable, "it took too long"));
  }

 private:
  const Instant began_ = Now();
  Fabric& fabric_;
  const uint64_t path_;
  const std::unique_ptr<Device::Grant> grant_;
};

Fabric::Fabric(FabricOptions options)
    : options_(std::move(options)),
      id_(Random64() | 1),
      paths_(kRememberedPaths),
      obstacle_(FirstObstacle(options_.choice)) {}

Fabric::~Fabric() = default;

void Fabric::Start() {
  if (started_ || started_.exchange(true) || !IsOurs() || !options_.choice.MayFindDevices()) return;
  Forgo("its devices are being opened");
  keeper_.emplace("pcache-fabric", [this] {
    Upkeep();
    return options_.upkeep_interval;
  });
}

void Fabric::Forgo(std::string reason) {
  const std::scoped_lock lock(mutex_);
  if (options_.choice.MayFindDevices()) obstacle_ = std::move(reason);
}

void Fabric::Upkeep() {
  std::vector<std::shared_ptr<Device>> worn;  // Closing one takes time, so it outlives the lock.
  {
    const std::scoped_lock lock(mutex_);
    for (std::shared_ptr<Device>& device : devices_) {
      if (device && device->IsWorn()) worn.push_back(std::move(device));
    }
    if (!devices_.empty() && std::ranges::count(devices_, nullptr) == 0) return;
  }
  worn.clear();
  const Status opened = OpenDevices();
  const std::vector<std::shared_ptr<Device>> open = devices();
  kind_ = open.empty() ? 0 : open.front()->spec().kind();

  const std::string obstacle = opened ? "" : opened.error().message;
  const std::scoped_lock lock(mutex_);
  if (std::exchange(obstacle_, obstacle) == obstacle) return;
  if (opened) {
    LogInfo("RDMA is ready, over {}", open.front()->spec().provider());
  } else if (options_.choice.automatic && open.empty()) {
    LogInfo("not using RDMA: {}", obstacle);
  } else {
    LogWarning("{} RDMA: {}", open.empty() ? "not using" : "lacking a device for", obstacle);
  }
}

// Opens those that are missing, and returns the last failure.
Status Fabric::OpenDevices() {
  std::vector<PortSpec> specs = PCACHE_TRY(FindPorts(options_.choice));
  if (options_.choice.devices.empty()) {
    specs.resize(std::clamp<size_t>(options_.memory_bytes / kLeastPoolBytes, 1, specs.size()));
  }
  std::vector<std::shared_ptr<Device>> kept = devices();
  std::vector<std::shared_ptr<Device>> all;
  Status outcome;
  for (const PortSpec& spec : specs) {
    const auto same = std::ranges::find_if(
        kept, [&](const auto& device) { return device && device->spec().name() == spec.name(); });
    auto device = same != kept.end() ? std::move(*same)
                                     : Device::Open(spec, options_.memory_bytes / specs.size());
    if (!device) outcome = std::unexpected(device.error());
    all.push_back(device.value_or(nullptr));
  }
  const std::scoped_lock lock(mutex_);
  devices_.swap(all);
  return outcome;
}

std::vector<std::shared_ptr<Device>> Fabric::devices() {
  if (!IsOurs()) return {};
  const std::scoped_lock lock(mutex_);
  std::vector<std::shared_ptr<Device>> open = devices_;
  std::erase(open, nullptr);
  return open;
}

FabricPeer Fabric::self() const {
  const uint64_t kind = kind_;
  return kind != 0 && IsOurs() ? FabricPeer{id_, kind} : FabricPeer();
}

std::unique_ptr<Fabric::Lending> Fabric::Lend(FabricPeer peer, ByteView payload) {
  if (payload.size() < kLeastOfferedBytes || peer.kind == 0 || peer.kind != kind_) return nullptr;
  const std::vector<std::shared_ptr<Device>> open = devices();
  const size_t first = next_device_++;
  for (size_t i = 0; i < open.size(); ++i) {
    Device& device = *open[(first + i) % open.size()];
    const uint64_t path = Hash64(device.spec().name(), peer.id);
    const std::optional<uint32_t> turn = ClaimTurn(path);
    if (!turn) continue;
    auto grant = device.Lend(payload);
    if (grant) {
      (*grant)->offer.set_turn(*turn);
      return std::make_unique<OpenLending>(*this, path, *std::move(grant));
    }
    if (Is(grant, Code::kWouldBlock)) continue;
    NotePath(path, *turn, false);
    NoteOutcome(device, std::unexpected(grant.error()));
  }
  return nullptr;
}

Status Fabric::Fetch(const pb::Offer& offer, ByteBuffer out) {
  std::vector<std::shared_ptr<Device>> open = devices();
  if (open.empty()) return Fail(Code::kWouldBlock, "no device is open");
  // Nodes are usually wired alike, with each device on a rail of its own.
  std::ranges::sort(open, {}, [&](const std::shared_ptr<Device>& device) {
    const PortSpec& spec = device->spec();
    return std::tuple(spec.network() != offer.network(), spec.name() != offer.device(),
                      Hash64(spec.name(), Hash64(offer.endpoint())));
  });
  Device& device = *open[offer.turn() % open.size()];
  Status fetched = device.Fetch(offer, out, options_.patience);
  if (fetched) rdma_received_ += out.size();
  if (!Is(fetched, Code::kWouldBlock) && !Is(fetched, Code::kInterrupted)) {
    NoteOutcome(device, fetched);
  }
  return fetched;
}

Duration Fabric::RestAfter(int failures) const {
  return options_.first_rest * (1 << std::clamp(failures - 1, 0, kPathRestDoublings));
}

std::optional<uint32_t> Fabric::ClaimTurn(uint64_t path) {
  const std::scoped_lock lock(mutex_);
  Path* const known = paths_.Find(path);
  if (known == nullptr) return 0;
  if (known->failures == 0) return known->turn;
  if (Now() < known->rest_until) return std::nullopt;
  known->rest_until = Now() + options_.patience + options_.first_rest;
  return known->turn;
}

void Fabric::NotePath(uint64_t path, uint32_t turn, bool worked) {
  const std::scoped_lock lock(mutex_);
  Path* known = paths_.Find(path);
  if (known == nullptr && worked) return;
  if (known == nullptr) known = &paths_.Put(path, {});
  if (known->turn != turn) return;  // One outage fails all that are under way, and counts once.
  known->failures = worked ? 0 : known->failures + 1;
  known->turn += worked ? 0 : 1;
  known->rest_until = Now() + RestAfter(known->failures);
}

void Fabric::NoteOutcome(Device& device, const Status& outcome) {
  device.NoteOutcome(outcome.has_value());
  const std::scoped_lock lock(mutex_);
  const bool was_failing = std::exchange(failing_, !outcome);
  if (outcome) {
    if (was_failing) LogInfo("RDMA works again");
    return;
  }
  ++fallbacks_;
  last_error_ = fmt::format("{}: {}", device.spec().name(), outcome.error().message);
  if (!was_failing) LogWarning("falling back from RDMA to TCP: {}", last_error_);
}

void Fabric::CountTcp(size_t sent_bytes, size_t received_bytes) {
  if (sent_bytes > 0) tcp_sent_ += sent_bytes;
  if (received_bytes > 0) tcp_received_ += received_bytes;
}

pb::TransportStatus Fabric::Report() {
  pb::TransportStatus status;
  for (const std::shared_ptr<Device>& device : devices()) {
    const std::string_view provider = device->spec().provider();
    status.set_provider(std::string(provider.substr(0, provider.find(';'))));
    status.add_devices(std::string(device->spec().name()));
  }
  status.set_rdma_sent_bytes(rdma_sent_);
  status.set_rdma_received_bytes(rdma_received_);
  status.set_tcp_sent_bytes(tcp_sent_);
  status.set_tcp_received_bytes(tcp_received_);
  if (!IsOurs()) return status;
  const std::scoped_lock lock(mutex_);
  status.set_obstacle(obstacle_);
  status.set_failing(failing_);
  status.set_last_error(last_error_);
  status.set_fallbacks(fallbacks_);
  return status;
}

}  // namespace pcache::rpc
