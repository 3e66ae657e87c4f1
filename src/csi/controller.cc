#include "csi/controller.h"

#include <sys/stat.h>

#include <algorithm>

#include "base/cancel.h"
#include "base/hash.h"
#include "base/log.h"
#include "base/slash_path.h"
#include "rpc/care_methods.h"

namespace pcache::csi {
namespace {

// On a directory that was empty when Create took it. It holds the volume's id.
constexpr std::string_view kMadeAttribute = "user.pcache.volume";
// Leaves room for a class's path in an id of 128 bytes.
constexpr size_t kMaxVolumeNameBytes = 48;

std::string DirectoryNameFor(const std::string& name) {
  const auto is_plain = [](unsigned char c) { return std::isalnum(c) != 0 || c == '-'; };
  if (name.size() <= kMaxVolumeNameBytes && std::ranges::all_of(name, is_plain)) return name;
  return fmt::format("volume-{:016x}", Hash64(name));
}

// 0 for no limit.
Result<int64_t> BytesOf(const spec::Capacity& capacity) {
  const int64_t least = capacity.required_bytes();
  const int64_t most = capacity.limit_bytes();
  if (least < 0 || most < 0 || (most != 0 && most < least))
    return Fail(Code::kInvalid, "no capacity is from {} to {} bytes", least, most);
  return least != 0 ? least : most;
}

Result<int64_t> QuotaOn(client::Client& client, const std::string& path) {
  const auto listed = PCACHE_TRY(client.master().Call(rpc::kListRules, {}));
  const auto rule = std::ranges::find(listed.rules(), path, &pb::Rule::path);
  return rule != listed.rules().end() ? static_cast<int64_t>(rule->max_bytes()) : 0;
}

Status SetQuota(client::Client& client, const std::string& path, int64_t bytes) {
  pb::SetRuleRequest rule;
  rule.set_path(path);
  rule.set_max_bytes(bytes);
  PCACHE_TRY(client.master().Call(rpc::kSetRule, rule));
  return {};
}

Result<bool> WasMadeAs(client::Client& client, const client::Node& directory,
                       const std::string& id) {
  const auto mark = client.GetXattr(directory.ref, kMadeAttribute);
  return !Is(mark, Code::kNoAttribute) && PCACHE_TRY(mark) == id;
}

struct MadeVolume {
  std::string path;
  client::Node directory;
};

// Fails with kNotFound unless Create made it.
Result<MadeVolume> FindMade(client::Client& client, const std::string& id) {
  const auto volume =
      id.starts_with(kDynamicPrefix) ? ParseVolume(id, {}) : Fail(Code::kNotFound, "");
  if (volume) {
    auto directory = ReachDirectory(client, volume->path);
    const bool absent = Is(directory, Code::kNotFound) || Is(directory, Code::kNotDirectory);
    if (!absent && PCACHE_TRY(WasMadeAs(client, PCACHE_TRY(directory), id)))
      return MadeVolume{volume->path, *std::move(directory)};
  }
  return Fail(Code::kNotFound, "this driver has made no volume '{}'", id);
}

Status EmptyDirectory(client::Client& client, const client::NodeRef& directory) {
  while (true) {
    const auto page = PCACHE_TRY(client.ReadDirectory(directory, "", /*with_state=*/false));
    for (const client::Node& node : page.nodes) {
      if (Cancelled()) return Fail(Code::kInterrupted, "it is still being deleted");
      if (node.is_directory()) PCACHE_TRY(EmptyDirectory(client, node.ref));
      PCACHE_TRY(node.is_directory() ? client.RemoveDirectory(directory, node.ref.name)
                                     : client.Unlink(directory, node.ref.name));
    }
    if (!page.more) return {};
  }
}

// Checks a class's parameters, and returns where its volumes go. The rest are theirs.
Result<std::string> TakeClassPath(Attributes& parameters) {
  for (auto each = parameters.begin(); each != parameters.end();) {
    if (IsOfKubernetes(each->first)) {
      each = parameters.erase(each);
    } else if (each->first == "path" || each->first == "pin") {
      ++each;
    } else {
      return Fail(Code::kInvalid,
                  "'{}' is not a parameter of a storage class; there are path and pin",
                  each->first);
    }
  }
  if (!parameters.contains("path"))
    return Fail(Code::kInvalid,
                "the storage class needs the parameter path, such as /data/volumes");
  std::string path = PCACHE_TRY(ParseVolume("", parameters)).path;
  parameters.erase("path");
  return path;
}

}  // namespace

Result<spec::CreateReply> Controller::Create(const spec::CreateRequest& request) {
  PCACHE_TRY(Require(!request.name().empty(), "name"));
  PCACHE_TRY(Require(!request.uses().empty(), "capabilities"));
  for (const spec::Use& use : request.uses()) PCACHE_TRY(CheckUse(use));
  if (request.has_source())
    return Fail(Code::kInvalid, "a volume cannot be made from a snapshot or another volume");
  const int64_t bytes = PCACHE_TRY(BytesOf(request.capacity()));
  spec::CreateReply reply;
  spec::CreateReply::Volume& volume = *reply.mutable_volume();
  *volume.mutable_attributes() = request.parameters();
  const std::string path = ChildPath(PCACHE_TRY(TakeClassPath(*volume.mutable_attributes())),
                                     DirectoryNameFor(request.name()));
  volume.set_id(fmt::format("{}{}", kDynamicPrefix, path));

  const auto claim = PCACHE_TRY(claims_.Take(volume.id()));
  client::Client& client = PCACHE_TRY(cluster_.Get())->client();
  // A listing that is a minute old must not pass an existing directory for a new one.
  PCACHE_TRY(
      client.Refresh(PCACHE_TRY(ReachDirectory(client, ParentPath(path), /*make=*/true)).ref));
  const client::Node directory = PCACHE_TRY(ReachDirectory(client, path, /*make=*/true));
  if (PCACHE_TRY(WasMadeAs(client, directory, volume.id()))) {
    volume.set_capacity_bytes(PCACHE_TRY(QuotaOn(client, path)));
    const int64_t most = request.capacity().limit_bytes();
    if (volume.capacity_bytes() >= request.capacity().required_bytes() &&
        (most == 0 || volume.capacity_bytes() <= most))
      return reply;
    return Fail(Code::kExists, "the volume {} exists, with {} bytes", request.name(),
                volume.capacity_bytes());
  }
  PCACHE_TRY(client.Refresh(directory.ref));
  if (!PCACHE_TRY(client.ReadDirectory(directory.ref, "", /*with_state=*/false)).nodes.empty()) {
    return Fail(Code::kExists, "{} has files of its own, which deleting the volume would destroy",
                path);
  }
  // Only its pods see it, and they may run as anyone.
  PCACHE_TRY(client.SetAttributes(directory.ref, {.mode = ACCESSPERMS}));
  PCACHE_TRY(SetQuota(client, path, bytes));
  PCACHE_TRY(client.SetXattr(directory.ref, kMadeAttribute, volume.id(), client::XattrMode::kSet));
  PCACHE_TRY(client.SyncDirectory(directory.ref));
  volume.set_capacity_bytes(bytes);
  return reply;
}

Result<spec::Nothing> Controller::Delete(const spec::DeleteRequest& request) {
  PCACHE_TRY(Require(!request.volume_id().empty(), "volume id"));
  const auto claim = PCACHE_TRY(claims_.Take(request.volume_id()));
  connect::Connection& cluster = *PCACHE_TRY(cluster_.Get());
  client::Client& client = cluster.client();
  const auto found = FindMade(client, request.volume_id());
  if (Is(found, Code::kNotFound)) {
    LogInfo("{}, so nothing is deleted", found.error().message);
    return spec::Nothing();
  }
  const auto [path, directory] = PCACHE_TRY(found);
  // The directory goes last, since its mark is what lets a repeat finish.
  PCACHE_TRY(RemoveVolumeKeys(cluster, path));
  PCACHE_TRY(EmptyDirectory(client, directory.ref));
  PCACHE_TRY(SetQuota(client, path, 0));
  const client::Node parent = PCACHE_TRY(ReachDirectory(client, ParentPath(path)));
  PCACHE_TRY(client.RemoveDirectory(parent.ref, LastName(path)));
  PCACHE_TRY(client.SyncDirectory(parent.ref));
  return spec::Nothing();
}

Result<spec::ExpandReply> Controller::Expand(const spec::ExpandRequest& request) {
  PCACHE_TRY(Require(!request.volume_id().empty(), "volume id"));
  const int64_t bytes = PCACHE_TRY(BytesOf(request.capacity()));
  PCACHE_TRY(Require(bytes != 0, "capacity"));
  const auto claim = PCACHE_TRY(claims_.Take(request.volume_id()));
  client::Client& client = PCACHE_TRY(cluster_.Get())->client();
  const std::string path = PCACHE_TRY(FindMade(client, request.volume_id())).path;
  spec::ExpandReply reply;
  reply.set_capacity_bytes(std::max(bytes, PCACHE_TRY(QuotaOn(client, path))));
  PCACHE_TRY(SetQuota(client, path, reply.capacity_bytes()));
  return reply;
}

Result<spec::ValidateReply> Controller::Validate(const spec::ValidateRequest& request) {
  PCACHE_TRY(Require(!request.volume_id().empty(), "volume id"));
  PCACHE_TRY(Require(!request.uses().empty(), "capabilities"));
  const Volume volume = PCACHE_TRY(ParseVolume(request.volume_id(), request.attributes()));
  client::Client& client = PCACHE_TRY(cluster_.Get())->client();
  PCACHE_TRY(ReachDirectory(client, PCACHE_TRY(Locate(client, volume)).path));
  spec::ValidateReply reply;
  for (const spec::Use& use : request.uses()) {
    if (const Status usable = CheckUse(use); !usable) reply.set_message(usable.error().message);
  }
  if (!reply.message().empty()) return reply;
  *reply.mutable_confirmed()->mutable_attributes() = request.attributes();
  *reply.mutable_confirmed()->mutable_uses() = request.uses();
  return reply;
}

}  // namespace pcache::csi
