#include "csi/broker.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <sys/sysmacros.h>
#include <sys/un.h>

#include <cerrno>

#include "base/hash.h"
#include "base/log.h"
#include "base/slash_path.h"
#include "base/volume_names.h"
#include "dataset/names.h"
#include "rpc/daemon_methods.h"
#include "rpc/unix_socket.h"

namespace pcache::csi {
namespace {

constexpr size_t kPodsServedAtOnce = 32;
constexpr size_t kPodsWaiting = 4096;
constexpr Duration kPodPatience = 2s;
constexpr Duration kBrokerPoll = 250ms;
constexpr rpc::FrameLimits kPodFrameLimits{.header = kKiB, .message = 8 * kKiB, .payload = 0};

// It asks no file system, which might be a pod's own and never answer.
Result<struct statx> Identify(int directory, const char* path = "") {
  struct statx status{};
  if (statx(directory, path, AT_EMPTY_PATH | AT_STATX_DONT_SYNC, STATX_INO, &status) != 0)
    return FailErrno(errno, "identify the volume");
  return status;
}

dev_t DeviceOf(const struct statx& status) {
  return makedev(status.stx_dev_major, status.stx_dev_minor);
}

}  // namespace

Broker::Broker(Cluster& cluster, const NodeMount& mount)
    : cluster_(cluster),
      mount_(mount),
      callers_("broker", kPodsServedAtOnce, kPodsWaiting),
      thread_("broker", [this] { return Attend(); }) {}

Duration Broker::Attend() {
  pollfd watched{.fd = listener_.get(), .events = POLLIN};
  if (poll(&watched, 1, listener_ ? kBrokerPoll / 1ms : 0) <= 0) {
    const Status listening = Listen();
    if (!listening) LogDebug("the volumes have no socket yet: {}", listening.error().message);
    return listening ? Duration() : kBrokerPoll;
  }
  UniqueFd socket(accept4(listener_.get(), nullptr, nullptr, SOCK_CLOEXEC | SOCK_NONBLOCK));
  if (!socket) return kBrokerPoll;
  callers_.TrySubmit([this, socket = std::move(socket)]() mutable {
    rpc::Connection caller(std::move(socket), {.silence = kPodPatience});
    if (const Status answered = Answer(caller); !answered)
      std::ignore = caller.Send(rpc::HeaderOfError(answered.error(), pb::FrameHeader::REPLY));
  });
  return {};
}

// Again whenever the directory has been mounted anew.
Status Broker::Listen() {
  if (listener_ &&
      DeviceOf(PCACHE_TRY(Identify(AT_FDCWD, mount_.directory().c_str()))) == bound_device_)
    return {};
  listener_.Reset();
  const UniqueFd root = PCACHE_TRY(mount_.OpenDirectory("/"));
  UniqueFd listener(socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0));
  sockaddr_un address{.sun_family = AF_UNIX};
  fmt::format_to_n(&address.sun_path[0], sizeof(address.sun_path) - 1, "/proc/self/fd/{}/{}{:x}",
                   root.get(), kVolumeBindingPrefix, Random64());
  if (bind(listener.get(), reinterpret_cast<const sockaddr*>(&address), sizeof(address)) != 0 ||
      listen(listener.get(), SOMAXCONN) != 0) {
    return FailErrno(errno, "bind");
  }
  bound_device_ = DeviceOf(PCACHE_TRY(Identify(root.get())));
  listener_ = std::move(listener);
  return {};
}

Status Broker::Answer(rpc::Connection& caller) {
  const rpc::FrameHead head = PCACHE_TRY(caller.ReceiveHead(kPodFrameLimits));
  if (head.header.method() == rpc::kConnectWorker.id)
    return caller.Send({}, nullptr, {}, PCACHE_TRY(ConnectWorker()).get());
  pb::VolumeAccessRequest request;
  if (head.header.method() != rpc::kVolumeAccess.id || !head.ParseInto(request))
    return Fail(Code::kUnsupported, "that is no call of a volume's");
  const auto access =
      PCACHE_TRY(GrantAccess(request.root(), caller.stream().TakeDescriptor().get()));
  return caller.Send({}, &access);
}

// The caller gets a key to just what its mount shows, and may write only if that mount may.
Result<pb::ClusterAccess> Broker::GrantAccess(const std::string& root, int top) {
  const std::string path = PCACHE_TRY(PlainPath("volume", root));
  const auto refusal = Fail(Code::kDenied, "that directory is not the top of a volume");
  const auto theirs = Identify(top);
  const auto named = mount_.OpenDirectory(path);
  if (path.empty() || !theirs || !named) return refusal;
  const struct statx ours = PCACHE_TRY(Identify(named->get()));
  struct statvfs mounted{};
  if (DeviceOf(*theirs) != DeviceOf(ours) || theirs->stx_ino != ours.stx_ino ||
      (theirs->stx_attributes & STATX_ATTR_MOUNT_ROOT) == 0 ||
      (fcntl(top, F_GETFL) & O_PATH) != 0 || fstatvfs(top, &mounted) != 0) {
    return refusal;
  }

  connect::Connection& cluster = *PCACHE_TRY(cluster_.Get());
  const std::string version = VersionHolding(path);
  if (!version.empty() && ParentPath(ParentPath(path)) != ChildPath("/", dataset::kDirectoryName)) {
    return Fail(Code::kDenied,
                "a volume that is only a part of a dataset can be read only as files");
  }
  const std::string scope =
      version.empty() ? path : PCACHE_TRY(Locate(cluster.client(), {.dataset = version})).scope;
  const rpc::Credential key = PCACHE_TRY(
      KeyForVolume(cluster, scope, !version.empty() || (mounted.f_flag & ST_RDONLY) != 0));
  pb::ClusterAccess access = cluster.access();
  access.clear_map();
  access.set_access_key(key.access_key);
  access.set_secret(key.secret);
  return access;
}

// Anyone may have one, as anyone may connect by TCP: the worker still wants a key.
Result<UniqueFd> Broker::ConnectWorker() {
  const connect::Connection& cluster = *PCACHE_TRY(cluster_.Get());
  const auto map = cluster.view().map();
  const pb::Worker* worker = map->FindWorker(cluster.access().worker());
  if (worker == nullptr) return Fail(Code::kUnreachable, "this node has no worker");
  return rpc::ConnectUnix(worker->socket(), kPodPatience);
}

}  // namespace pcache::csi
