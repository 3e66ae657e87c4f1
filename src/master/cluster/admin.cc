#include "master/cluster/admin.h"

#include <algorithm>

#include "base/limits.h"
#include "base/slash_path.h"
#include "base/written_blob.h"
#include "master/datasets/table.h"
#include "master/keys.h"
#include "master/leases.h"
#include "master/traits.h"

namespace pcache::master {
namespace {

constexpr int kMaxLinks = 1024;
constexpr uint32_t kMaxCopies = 8;
constexpr size_t kMaxKeys = 10'000;
constexpr size_t kMaxKeyNameBytes = 128;

std::string LinkKey(LinkId id) { return registry_keys::kLinks + BigEndian(id); }

Status CheckLinkSettings(const pb::Link& link) {
  if (link.id() < 2) return Fail(Code::kInvalid, "a link needs an id");
  if (link.copies() > kMaxCopies) return Fail(Code::kInvalid, "--copies is at most {}", kMaxCopies);
  return CheckClusterPath(link.path());
}

Status CheckRoomForLink(const Roll& roll, const pb::Link& link) {
  for (const pb::Link& other : roll.map.links()) {
    if (other.path() == link.path()) {
      return Fail(Code::kExists, "{} is already linked to {}; see 'pcache link set'", link.path(),
                  other.url());
    }
    if (IsAtOrUnder(link.path(), other.path()) || IsAtOrUnder(other.path(), link.path())) {
      return Fail(Code::kInvalid, "links do not nest, and {} is one; choose a path beside it",
                  other.path());
    }
  }
  if (roll.map.links_size() >= kMaxLinks || roll.settings.last_link_number() >= kMaxLinkNumber) {
    return Fail(Code::kTooLarge, "a cluster may have {} links at once, and {} in its life",
                kMaxLinks, kMaxLinkNumber);
  }
  return {};
}

Result<bool> HasUnpersisted(store::Store& store) {
  Transaction txn = PCACHE_TRY(Transaction::Begin(store));
  return PCACHE_TRY(txn.HasAny(keys::Of(keys::Table::kPending))) ||
         PCACHE_TRY(txn.HasAny(keys::Of(keys::Table::kMove)));
}

// Stops every writer, unless that leaves something which the origin lacks.
Status CloseIfPersisted(store::Store& store, const std::string& path) {
  if (!PCACHE_TRY(HasUnpersisted(store))) {
    PCACHE_TRY(store.Apply({.mutations = {{keys::Closed(), std::string()}}}));
    PCACHE_TRY(EndAllLeases(store));
    if (!PCACHE_TRY(HasUnpersisted(store))) return {};
  }
  PCACHE_TRY(store.Apply({.mutations = {{keys::Closed(), std::nullopt}}}));
  return Fail(Code::kNotEmpty,
              "{0} has changes that are not in its origin; run 'pcache persist pcache://{0}', or "
              "give --force to lose them",
              path);
}

}  // namespace

Status CheckClusterPath(std::string_view path) {
  if (path.size() > kMaxKeyBytes) {
    return Fail(Code::kNameTooLong, "a path may have {} bytes", kMaxKeyBytes);
  }
  std::string plain = "/";
  for (const std::string_view name : Split(path, '/')) {
    PCACHE_TRY(CheckName(name));
    plain = ChildPath(plain, name);
  }
  if (plain == path) return {};
  return Fail(Code::kInvalid, "'{}' is not a path in the cluster; write it as {}", path, plain);
}

Result<pb::Link> AddLink(Registry& registry, LinkTable& links, const pb::Link& link) {
  PCACHE_TRY(CheckLinkSettings(link));
  const RollPtr before = PCACHE_TRY(registry.Read());
  if (const pb::Link* repeated = before->FindLink(link.id())) return *repeated;
  PCACHE_TRY(CheckRoomForLink(*before, link));
  PCACHE_TRY(links.Check(link));

  pb::Link added = link;
  PCACHE_TRY(registry.Update([&](const Roll& roll, Transaction& txn) -> Status {
    if (const pb::Link* repeated = roll.FindLink(link.id())) {
      added = *repeated;
      return {};
    }
    PCACHE_TRY(CheckRoomForLink(roll, link));
    pb::ClusterSettings settings = roll.settings;
    settings.set_last_link_number(settings.last_link_number() + 1);
    added.set_number(settings.last_link_number());
    txn.Put(registry_keys::kSettings, settings);
    txn.Put(LinkKey(link.id()), added);
    return {};
  }));
  return added;
}

Result<pb::Link> SetLink(Registry& registry, LinkTable& links, const pb::Link& link) {
  PCACHE_TRY(CheckLinkSettings(link));
  const auto check = [&](const Roll& roll) -> Result<const pb::Link*> {
    const pb::Link* old = roll.FindLink(link.id());
    if (old == nullptr) return Fail(Code::kNotFound, "{} is not a link", link.path());
    if (old->path() == link.path() && old->url() == link.url() && old->store() == link.store() &&
        old->number() == link.number()) {
      return old;
    }
    return Fail(Code::kInvalid, "a link's path, origin and store cannot change; add a new one");
  };
  const RollPtr before = PCACHE_TRY(registry.Read());
  if (!ReachOriginAlike(*PCACHE_TRY(check(*before)), link)) PCACHE_TRY(links.Check(link));
  PCACHE_TRY(registry.Update([&](const Roll& roll, Transaction& txn) -> Status {
    PCACHE_TRY(check(roll));
    txn.Put(LinkKey(link.id()), link);
    return {};
  }));
  return link;
}

Status RemoveLink(Registry& registry, LinkTable& links, const pb::RemoveLinkRequest& request) {
  const RollPtr roll = PCACHE_TRY(registry.Read());
  const pb::Link* link = roll->LinkHolding(request.path());
  if (link == nullptr || link->path() != request.path()) {
    return Fail(Code::kNotFound, "{} is not a link; see 'pcache link ls'", request.path());
  }
  if (!request.force()) {
    PCACHE_TRY(CloseIfPersisted(*PCACHE_TRY(links.StoreOf(*link)), link->path()));
  }
  PCACHE_TRY(registry.Update([&](const Roll& /*roll*/, Transaction& txn) {
    txn.Delete(LinkKey(link->id()));
    txn.Put(registry_keys::kRemovedLinks + BigEndian(link->id()), *link);
    return Status();
  }));
  // The leader would too, but their names should be free once this returns.
  return ForgetDatasetsOf(registry.store(), link->id());
}

Result<pb::Key> AddKey(Registry& registry, pb::Key key, int64_t now_ns) {
  PCACHE_TRY(CheckClusterPath(key.path()));
  const auto plain = [](char c) {
    return std::isalnum(static_cast<unsigned char>(c)) != 0 || c == '-' || c == '_' || c == '.';
  };
  for (const std::string& name : {key.name(), key.access_key()}) {
    if (name.empty() || name.size() > kMaxKeyNameBytes || !std::ranges::all_of(name, plain)) {
      return Fail(Code::kInvalid, "a key's name has 1 to {} letters, digits, '-', '_' and '.'",
                  kMaxKeyNameBytes);
    }
  }
  key.set_created_ns(now_ns);
  PCACHE_TRY(registry.Update([&](const Roll& roll, Transaction& txn) -> Status {
    if (const auto repeated = roll.keys.find(key.access_key()); repeated != roll.keys.end()) {
      key = repeated->second;
      return {};
    }
    const auto same_name = [&](const auto& other) { return other.second.name() == key.name(); };
    if (std::ranges::any_of(roll.keys, same_name)) {
      return Fail(Code::kExists, "there is a key named {}; remove it, or choose another name",
                  key.name());
    }
    if (roll.keys.size() >= kMaxKeys) {
      return Fail(Code::kTooLarge, "a cluster may have {} keys", kMaxKeys);
    }
    txn.Put(registry_keys::kKeys + key.access_key(), key);
    return {};
  }));
  return key;
}

Status RemoveKey(Registry& registry, const std::string& name, int64_t now_ns) {
  return registry.Update([&](const Roll& roll, Transaction& txn) -> Status {
    for (const auto& [access_key, key] : roll.keys) {
      if (key.name() != name) continue;
      txn.Delete(registry_keys::kKeys + access_key);
      txn.PutNumber(registry_keys::kRevokedKeys + access_key, now_ns);
      return {};
    }
    return Fail(Code::kNotFound, "there is no key named {}; see 'pcache key ls'", Printable(name));
  });
}

}  // namespace pcache::master
