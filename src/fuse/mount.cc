#include "fuse/mount.h"

#include <fcntl.h>
#include <poll.h>

#include <set>
#include <vector>

#include "base/log.h"
#include "fuse/handlers/dispatch.h"
#include "fuse/session.h"
#include "fuse/wire/device.h"
#include "fuse/wire/handshake.h"
#include "fuse/wire/mount_point.h"
#include "fuse/wire/server.h"
#include "proto/estate.pb.h"

namespace pcache::fuse {
namespace {

constexpr std::chrono::milliseconds kInitTimeout = 10s;
// How long requests may go on blocking once the mount is closing.
constexpr Duration kClosingGrace = 1s;
// A successor repeats those that take longer.
constexpr Duration kAbdicationGrace = 200ms;
// The client reads ahead of the origin itself; this only has to make requests full-sized. More
// would also widen what a page fault drags in around it.
constexpr uint64_t kKernelReadAheadBytes = kMaxTransferBytes;

Result<Features> ShakeHands(Device& device, bool want_passthrough) {
  pollfd ready{.fd = device.fd(), .events = POLLIN};
  TEMP_FAILURE_RETRY(poll(&ready, 1, kInitTimeout.count()));
  std::vector<std::byte> buffer(Device::kBufferBytes);
  const std::optional<Request> init = PCACHE_TRY(device.Receive(buffer));
  if (!init) return Fail(Code::kUnavailable, "the kernel sent no INIT");
  const Result<Handshake> handshake = Negotiate(*init, want_passthrough);
  device.Send(*init, handshake ? Reply::Of(handshake->reply) : Reply::Errno(EPROTO));
  return PCACHE_TRY(handshake).features;
}

class KernelMount final : public Mount {
 public:
  KernelMount(std::string directory, UniqueFd connection, Estate* estate)
      : directory_(std::move(directory)),
        inherited_(estate != nullptr && estate->resuming()),
        note_(estate, Estate::Kind::kConnection),
        device_number_(DeviceNumberAt(directory_)),
        device_(std::move(connection)) {}

  ~KernelMount() override {
    if (server_ || !inherited_) DetachIfOurs();
    if (!server_) return;
    server_->CancelAt(Now() + kClosingGrace);
    // Notifications wait for requests, so they have to end while requests are still answered.
    session_->StopNotifying();
    server_.reset();
    session_->CloseFiles();
  }

  KernelMount(const KernelMount&) = delete;
  KernelMount& operator=(const KernelMount&) = delete;

  Status Serve(const Options& options, client::Client& client) {
    const client::Node root = PCACHE_TRY(client.GetNode(client.root()));
    const Features features =
        PCACHE_TRY(inherited_ ? RecallTerms(*options.estate) : AgreeTerms(options));
    // Half for the nodes, half for the requests.
    const uint64_t share = options.memory_bytes / 2;
    session_ = std::make_unique<Session>(client, device_, features, root, share, options.estate);
    session_->borrows = !options.verify_always;
    if (const std::string obstacle = PassthroughObstacle(options, features); !obstacle.empty()) {
      session_->backings.Disable(obstacle);
    }
    std::vector<Unanswered> unanswered;
    if (inherited_) {
      unanswered = FindUnanswered(*options.estate, device_);
      std::set<uint64_t> requests;
      for (const Unanswered& each : unanswered) requests.insert(each.request);
      PCACHE_TRY(session_->Inherit(requests));
      options.estate->Settle();
    }
    server_ = PCACHE_TRY(Server::Start(
        device_, [this](Request& request) { return Dispatch(*session_, request); }, share,
        options.estate, unanswered));
    // Nobody heard of the changes that came between the two daemons.
    if (inherited_) session_->notifier.RecheckAll();

    if (device_number_) {
      const Status raised = SetKernelReadAhead(*device_number_, kKernelReadAheadBytes);
      if (!raised) LogDebug("keeping the kernel's read-ahead: {}", raised.error().message);
    }
    return {};
  }

  [[nodiscard]] bool ended() const override { return server_->ended(); }

  [[nodiscard]] int connection() const override { return device_.fd(); }
  void Abdicate() override { server_->Drain(Now() + kAbdicationGrace); }

  [[nodiscard]] Report report() const override {
    const std::string obstacle = session_->backings.obstacle();
    return {.passthrough = obstacle.empty(),
            .passthrough_obstacle = obstacle,
            .requests = server_->requests(),
            .passthrough_opens = session_->passthrough_opens,
            .open_files = session_->files.size(),
            .nodes = session_->nodes.size()};
  }

 private:
  Result<Features> AgreeTerms(const Options& options) {
    const bool want_passthrough = options.passthrough && !options.verify_always && geteuid() == 0;
    const Features features = PCACHE_TRY(ShakeHands(device_, want_passthrough));
    pb::ConnectionNote kept;
    kept.set_device(device_number_.value_or(0));
    kept.set_passthrough(features.passthrough);
    kept.set_map_direct_files(features.map_direct_files);
    kept.set_expire_entries(features.expire_entries);
    kept.set_prune(features.prune);
    note_.Write(kept);
    return features;
  }

  Result<Features> RecallTerms(Estate& estate) {
    auto notes = estate.Inherit<pb::ConnectionNote>(Estate::Kind::kConnection);
    if (notes.empty()) return Fail(Code::kCorrupt, "the last daemon left no record of its mount");
    const pb::ConnectionNote& kept = notes.front().message;
    note_ = std::move(notes.front().note);
    device_number_ = kept.device() != 0 ? std::optional<dev_t>(kept.device()) : std::nullopt;
    return Features{.passthrough = kept.passthrough(),
                    .map_direct_files = kept.map_direct_files(),
                    .expire_entries = kept.expire_entries(),
                    .prune = kept.prune()};
  }

  // Empty if there is none.
  std::string PassthroughObstacle(const Options& options, const Features& features) {
    if (options.verify_always) return "--verify always checks every read";
    if (!options.passthrough) return "--no-passthrough turned it off";
    if (geteuid() != 0) return "it needs root";
    if (!features.passthrough) return "it needs Linux 6.9 or later, with CONFIG_FUSE_PASSTHROUGH";
    // The kernel checks the privilege before it looks at the descriptor.
    if (Is(device_.OpenBacking(-1), Code::kDenied)) return "it needs CAP_SYS_ADMIN on the host";
    return "";
  }

  // After someone else's unmount, the directory may hold another mount.
  void DetachIfOurs() {
    if ((server_ && ended()) || DeviceNumberAt(directory_) != device_number_) return;
    const Status detached = Detach(directory_, /*lazy=*/true);
    if (!detached) LogWarning("{}", detached.error().message);
  }

  const std::string directory_;
  const bool inherited_;
  Estate::Note note_;
  std::optional<dev_t> device_number_;
  Device device_;
  std::unique_ptr<Session> session_;
  std::unique_ptr<Server> server_;
};

}  // namespace

Result<std::unique_ptr<Mount>> Start(const Options& options, client::Client& client) {
  const bool inherits = options.estate != nullptr && options.estate->resuming();
  UniqueFd connection =
      inherits ? UniqueFd(fcntl(options.connection, F_DUPFD_CLOEXEC, 0))
               : PCACHE_TRY(Attach({.directory = options.directory,
                                    .device_name = options.device_name,
                                    .read_only = options.read_only || client.read_only(),
                                    .allow_other = options.allow_other}));
  auto mount =
      std::make_unique<KernelMount>(options.directory, std::move(connection), options.estate);
  const Status served = mount->Serve(options, client);
  if (!served) return Wrap(served.error(), fmt::format("mount {}", options.directory));
  return mount;
}

Status Unmount(const std::string& directory, bool lazy) { return Detach(directory, lazy); }

}  // namespace pcache::fuse
