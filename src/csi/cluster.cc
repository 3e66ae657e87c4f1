#include "csi/cluster.h"

#include <openssl/crypto.h>

#include <algorithm>

#include "base/hash.h"
#include "base/slash_path.h"
#include "base/text.h"
#include "connect/credentials.h"
#include "dataset/names.h"
#include "rpc/cluster_methods.h"
#include "rpc/credential.h"
#include "rpc/dataset_methods.h"

namespace pcache::csi {
namespace {

constexpr std::string_view kVolumeKeyPrefix = "csi-";

}  // namespace

Result<connect::Connection*> Cluster::Get() {
  if (const std::scoped_lock lock(mutex_); connection_) return connection_.get();
  connect::MountTable table = PCACHE_TRY(connect::MountTable::Read());
  connect::Target target = PCACHE_TRY(find_(table));
  if (!target.cluster || !target.cluster->access_key().empty())
    return Fail(Code::kDenied, "the CSI driver needs a cluster, and its secret");
  auto made = PCACHE_TRY(connect::Connection::Open(std::move(table), std::move(target)));
  const std::scoped_lock lock(mutex_);
  if (!connection_) connection_ = std::move(made);
  return connection_.get();
}

Result<client::Node> ReachDirectory(client::Client& client, std::string_view path, bool make) {
  PCACHE_TRY(client.CatchUp());
  client::Node here = PCACHE_TRY(client.GetNode(client.root()));
  for (const std::string_view name : Split(path, '/')) {
    auto node = client.Lookup(here.ref, name);
    if (make && Is(node, Code::kNotFound)) {
      const client::Attributes& above = here.attributes;
      node =
          client.Create(here.ref, name, {.mode = above.mode, .uid = above.uid, .gid = above.gid});
      if (Is(node, Code::kExists)) node = client.Lookup(here.ref, name);
    }
    if (!node) return Wrap(node.error(), path);
    if (!node->is_directory())
      return Fail(Code::kNotDirectory,
                  "'{}' in {} is not a directory, and a volume follows no link", name, path);
    here = *std::move(node);
  }
  return here;
}

Result<Location> Locate(client::Client& client, const Volume& volume) {
  if (volume.dataset.empty())
    return Location{volume.path + volume.sub_path, volume.path + volume.sub_path};
  const dataset::Reference reference = PCACHE_TRY(dataset::ParseReference(volume.dataset));
  pb::DatasetRef ref;
  ref.set_name(reference.name);
  ref.set_version(reference.version);
  const auto found = PCACHE_TRY(client.master().Call(rpc::kGetDataset, ref));
  return Location{fmt::format("/{}/{}/v{}{}", dataset::kDirectoryName, reference.name,
                              found.version().number(), volume.sub_path),
                  found.dataset().scope()};
}

std::string VersionHolding(std::string_view path) {
  const auto names = Split(path, '/');
  return names.size() >= 3 && names[0] == dataset::kDirectoryName
             ? fmt::format("{}@{}", names[1], names[2])
             : "";
}

Result<rpc::Credential> KeyForVolume(connect::Connection& cluster, const std::string& path,
                                     bool read_only) {
  pb::Key wanted;
  wanted.set_name(
      fmt::format("{}{:016x}-{}", kVolumeKeyPrefix, Hash64(path), read_only ? "ro" : "rw"));
  wanted.set_path(path);
  wanted.set_read_only(read_only);
  wanted.set_access_key(rpc::NewAccessKey());
  rpc::Channel& master = cluster.view().master();
  if (auto added = master.Call(rpc::kAddKey, wanted); !Is(added, Code::kExists))
    PCACHE_TRY(std::move(added));
  const pb::KeyList list = PCACHE_TRY(master.Call(rpc::kListKeys, {}));
  const auto key = std::ranges::find(list.keys(), wanted.name(), &pb::Key::name);
  if (key == list.keys().end() || key->path() != path || key->read_only() != read_only) {
    return Fail(Code::kConflict, "the key {} is not the volume's; remove it", wanted.name());
  }
  return rpc::Credential{.access_key = key->access_key(),
                         .secret = rpc::SecretOfKey(cluster.access().secret(), key->access_key())};
}

Status RemoveVolumeKeys(connect::Connection& cluster, const std::string& path) {
  rpc::Channel& master = cluster.view().master();
  const pb::KeyList list = PCACHE_TRY(master.Call(rpc::kListKeys, {}));
  for (const pb::Key& key : list.keys()) {
    if (key.name().starts_with(kVolumeKeyPrefix) && IsAtOrUnder(key.path(), path))
      PCACHE_TRY(master.Call(rpc::kRemoveKey, key));
  }
  return {};
}

Result<pb::Key> CheckKey(connect::Connection& cluster, std::string_view text) {
  const auto given = connect::ParseKey(Trim(text));
  if (!given)
    return Fail(Code::kInvalid,
                "the volume's secret does not hold a key as 'pcache key add' prints one");
  const pb::KeyList list = PCACHE_TRY(cluster.view().master().Call(rpc::kListKeys, {}));
  const auto key = std::ranges::find(list.keys(), given->access_key, &pb::Key::access_key);
  const std::string right = rpc::SecretOfKey(cluster.access().secret(), given->access_key);
  if (key == list.keys().end() || given->secret.size() != right.size() ||
      CRYPTO_memcmp(given->secret.data(), right.data(), right.size()) != 0) {
    return Fail(Code::kDenied, "the volume's key is wrong, or has been removed");
  }
  return *key;
}

}  // namespace pcache::csi
