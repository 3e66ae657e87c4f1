#include "csi/node.h"

#include <algorithm>

#include "base/log.h"
#include "base/slash_path.h"
#include "connect/target.h"

namespace pcache::csi {
namespace {

constexpr Duration kMountGreetingTime = 10s;

bool HasFlag(const spec::Use& use, std::string_view flag) {
  return std::ranges::count(use.mount().flags(), flag) > 0;
}

bool AsksReadOnly(const spec::PublishRequest& request) {
  const auto mode = request.use().access().mode();
  return request.read_only() || HasFlag(request.use(), "ro") ||
         mode == spec::Use::Access::SINGLE_NODE_READER_ONLY ||
         mode == spec::Use::Access::MULTI_NODE_READER_ONLY;
}

// As the mount table spells it.
Result<std::string> ResolveTarget(const connect::MountTable& table, const std::string& target) {
  PCACHE_TRY(Require(target.starts_with('/'), "absolute target path"));
  return table.Resolve(target, /*follow=*/false);
}

}  // namespace

Node::Node(Cluster& cluster, const NodeMount& mount, const std::string& state)
    : cluster_(cluster),
      mount_(mount),
      published_(ChildPath(state, "published")),
      pins_(cluster, state, [this] { return PinnedPaths(); }) {}

Result<spec::Nothing> Node::Publish(const spec::PublishRequest& request) {
  PCACHE_TRY(Require(!request.volume_id().empty(), "volume id"));
  PCACHE_TRY(Require(request.has_use(), "capability"));
  PCACHE_TRY(CheckUse(request.use()));
  const std::string target =
      PCACHE_TRY(ResolveTarget(PCACHE_TRY(connect::MountTable::Read()), request.target()));
  const Volume volume = PCACHE_TRY(ParseVolume(request.volume_id(), request.attributes()));
  spec::Publication publication;
  publication.set_target(target);
  publication.set_volume_id(request.volume_id());
  publication.set_read_only(AsksReadOnly(request));
  publication.set_no_exec(HasFlag(request.use(), "noexec"));
  publication.set_pin(volume.pin);

  const auto claim = PCACHE_TRY(claims_.Take(target));
  const connect::MountTable table = PCACHE_TRY(connect::MountTable::Read());
  if (IsBound(table, target)) {
    // A dataset's tag may have moved since, which makes it no other volume.
    const auto earlier = published_.Get(target);
    if (earlier && earlier->volume_id() == publication.volume_id() &&
        earlier->read_only() == publication.read_only() &&
        earlier->no_exec() == publication.no_exec()) {
      return spec::Nothing();
    }
    return Fail(Code::kExists, "{} has another volume, or this one with other options", target);
  }
  // A call into a mount that has no daemon would wait, and could not be given up.
  PCACHE_TRY(AnswerWithin(kMountGreetingTime, [&]() -> Result<std::shared_ptr<rpc::Channel>> {
    return connect::ConnectDaemon(PCACHE_TRY(mount_.Find(table)));
  }));
  const bool must_be_read_only = PCACHE_TRY(Authorise(request, volume, publication));
  const UniqueFd directory = PCACHE_TRY(mount_.OpenDirectory(publication.path()));
  PCACHE_TRY(published_.Put(target, publication));
  PCACHE_TRY(Bind(directory.get(), target, publication.read_only() || must_be_read_only,
                  publication.no_exec()));
  LogInfo("published {} at {}", publication.path(), target);
  if (volume.pin) pins_.Wake();
  return spec::Nothing();
}

Result<bool> Node::Authorise(const spec::PublishRequest& request, const Volume& volume,
                             spec::Publication& publication) {
  const auto secret = request.secrets().find("key");
  if (secret == request.secrets().end() && (volume.is_inline || !request.secrets().empty())) {
    return Fail(
        Code::kDenied,
        "the volume needs a key: give its nodePublishSecretRef a secret with the entry 'key'");
  }
  connect::Connection& cluster = *PCACHE_TRY(cluster_.Get());
  pb::Key key;
  key.set_path("/");
  if (secret != request.secrets().end()) key = PCACHE_TRY(CheckKey(cluster, secret->second));
  const Location location = PCACHE_TRY(Locate(cluster.client(), volume));
  if (!IsAtOrUnder(location.scope, key.path()))
    return Fail(Code::kDenied, "the key {} reaches only {}", key.name(), key.path());
  publication.set_path(location.path);
  return key.read_only() || !volume.dataset.empty();
}

Result<spec::Nothing> Node::Unpublish(const spec::UnpublishRequest& request) {
  PCACHE_TRY(Require(!request.volume_id().empty(), "volume id"));
  const std::string target =
      PCACHE_TRY(ResolveTarget(PCACHE_TRY(connect::MountTable::Read()), request.target()));
  if (IsAtOrUnder(target, mount_.directory()))
    return Fail(Code::kInvalid, "{} is the node's own mount", target);
  const auto claim = PCACHE_TRY(claims_.Take(target));
  const auto record = published_.Get(target);
  if (record && record->volume_id() != request.volume_id()) return spec::Nothing();
  PCACHE_TRY(Unbind(target));
  published_.Erase(target);
  if (record && record->pin()) pins_.Wake();
  return spec::Nothing();
}

Pins::Paths Node::PinnedPaths() const {
  Pins::Paths paths;
  const auto table = connect::MountTable::Read();
  for (const spec::Publication& each : published_.All()) {
    // A record outlives its mount when the node restarts.
    if (each.pin() && (!table || IsBound(*table, each.target()))) paths.insert(each.path());
  }
  return paths;
}

}  // namespace pcache::csi
