#include "csi/pins.h"

#include "base/log.h"
#include "base/slash_path.h"
#include "client/residency.h"
#include "csi/contents.h"

namespace pcache::csi {
namespace {

constexpr Duration kPinRetryPause = 5s;
// Files come and go, and a worker may lose its disk.
constexpr Duration kRepinInterval = 10min;

std::string PinNameOfVolume(const std::string& path) { return "volume " + path; }

Result<rpc::Channel*> HomeWorker(const connect::Connection& cluster) {
  if (cluster.access().worker() == 0) return Fail(Code::kNotFound, "this node has no worker");
  return &cluster.view().worker(cluster.access().worker());
}

}  // namespace

Pins::Pins(Cluster& cluster, const std::string& state, std::function<Paths()> wanted)
    : cluster_(cluster),
      held_(ChildPath(state, "pinned")),
      wanted_(std::move(wanted)),
      thread_("pins", [this] { return Reconcile(); }) {}

void Pins::Wake() {
  woken_ = true;
  thread_.Wake();
}

Duration Pins::Reconcile() {
  const Paths wanted = wanted_();
  for (const spec::Publication& held : held_.All()) {
    if (wanted.contains(held.path())) continue;
    due_.erase(held.path());
    if (const Status released = Release(held.path()); !released)
      LogWarning("cannot unpin {} yet: {}", held.path(), released.error().message);
  }
  for (const std::string& path : wanted) {
    if (Now() < due_[path]) continue;
    // A long load must not keep the others' space, or go on for a pod that has ended.
    woken_ = false;
    const CancelScope changed([this] { return woken_.load(); });
    const Status loaded = Load(path);
    if (!loaded && Cancelled()) return {};
    if (!loaded) LogWarning("cannot pin {} yet: {}", path, loaded.error().message);
    due_[path] = Now() + (loaded || Is(loaded, Code::kNoSpace) || Is(loaded, Code::kTooLarge)
                              ? kRepinInterval
                              : kPinRetryPause);
  }
  return kPinRetryPause;
}

Status Pins::Load(const std::string& path) {
  const connect::Connection& cluster = *PCACHE_TRY(cluster_.Get());
  rpc::Channel& home = *PCACHE_TRY(HomeWorker(cluster));
  spec::Publication record;
  record.set_path(path);
  PCACHE_TRY(held_.Put(path, record));
  const auto contents = PCACHE_TRY(ContentsAt(cluster.client(), path));
  PCACHE_TRY(client::PinSet(home, PinNameOfVolume(path), contents));
  Status copied = client::MakeLocalCopy(home, contents, [](uint64_t /*done_bytes*/) {});
  // What does not fit would only take the room of what does.
  if (Is(copied, Code::kNoSpace)) PCACHE_TRY(client::PinSet(home, PinNameOfVolume(path), {}));
  return copied;
}

Status Pins::Release(const std::string& path) {
  PCACHE_TRY(client::PinSet(*PCACHE_TRY(HomeWorker(*PCACHE_TRY(cluster_.Get()))),
                            PinNameOfVolume(path), {}));
  held_.Erase(path);
  return {};
}

}  // namespace pcache::csi
