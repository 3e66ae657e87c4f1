#include "client/datasets/outer_nodes.h"

#include <algorithm>
#include <charconv>

#include "base/hash.h"
#include "base/volume_names.h"
#include "client/datasets/audience.h"
#include "client/datasets/files.h"
#include "client/datasets/version_nodes.h"
#include "dataset/names.h"

namespace pcache::client {
namespace {

// The `link` of these nodes' refs. Those of links and versions are random.
constexpr LinkId kOuterLink = 1;
constexpr Duration kFixedOuterLifetime = 1h;

// The top bit keeps it apart from the namespace's own.
Ino OuterIno(uint64_t seed, std::string_view name) {
  return Hash64(name, seed) | (uint64_t{1} << 63);
}

Node OuterNode(Ino ino, Ino parent, std::string_view name, const Attributes& attributes) {
  return {.ref = {.ino = ino, .parent = parent, .name = std::string(name), .link = kOuterLink},
          .attributes = attributes,
          .valid_for = kFixedOuterLifetime,
          .persisted = true};
}

Duration TimeLeftOf(const Catalog::Listing& listing) {
  return std::max(listing.good_until - Now(), Duration());
}

std::unexpected<Error> NoOuterNode(std::string_view name) {
  return Fail(Code::kNotFound, "'{}' does not exist; see 'pcache dataset ls'", name);
}

std::optional<dataset::ObjectIndex> ParseObjectName(std::string_view name, uint32_t count) {
  if (name == dataset::kManifestFileName) return kManifestObject;
  dataset::ObjectIndex index = count;
  std::from_chars(name.begin(), name.end(), index);
  return index < count && name == std::to_string(index) ? std::optional(index) : std::nullopt;
}

}  // namespace

OuterNodes::OuterNodes(Catalog& catalog, Ino root)
    : catalog_(catalog), root_(root), top_{.ino = OuterIno(0, dataset::kDirectoryName)} {
  places_[top_.ino] = top_;
}

bool OuterNodes::Has(const NodeRef& ref) { return ref.link == kOuterLink && (ref.ino >> 63) != 0; }

Node OuterNodes::Top() const {
  return OuterNode(top_.ino, root_, dataset::kDirectoryName, AttributesOf(0, OpenToAll(), 0));
}

Node OuterNodes::VolumeSocket(Ino directory, std::string_view name) {
  const dataset::Traits traits{.mode = S_IFSOCK | DEFFILEMODE};
  return OuterNode(OuterIno(0, kVolumeSocketName), directory, name, AttributesOf(0, traits, 0));
}

Node OuterNodes::OwnPacksOf(const Catalog::Summary& version, Ino top) {
  const Place parent{.ino = top, .version = &version, .is_top = true};
  {
    const std::scoped_lock lock(mutex_);
    places_.try_emplace(top, parent);
  }
  return Enter(parent, {.in_packs = true, .dataset = version.name, .version = &version},
               dataset::kOwnPacksName, OpenToAll());
}

Result<OuterNodes::Place> OuterNodes::PlaceOf(Ino directory) {
  const std::scoped_lock lock(mutex_);
  const auto found = places_.find(directory);
  if (found == places_.end()) return Fail(Code::kNotDirectory, "it is not a directory");
  return found->second;
}

Node OuterNodes::Enter(const Place& parent, Place child, std::string_view name,
                       const dataset::Traits& traits) {
  const Ino ino = OuterIno(child.version != nullptr ? child.version->id : parent.ino, name);
  child.ino = ino;
  const std::scoped_lock lock(mutex_);
  places_.try_emplace(ino, std::move(child));
  return OuterNode(ino, parent.ino, name, AttributesOf(0, traits, 0));
}

Result<Node> OuterNodes::Get(const NodeRef& ref) {
  if (ref.ino == top_.ino) return Top();
  if (Node socket = VolumeSocket(ref.parent, ref.name); socket.ref.ino == ref.ino) return socket;
  Result<Node> node = Child(PCACHE_TRY(PlaceOf(ref.parent)), ref.name);
  if (node ? node->ref.ino == ref.ino : !Is(node, Code::kNotFound)) return node;
  return Fail(Code::kStale, "'{}' has been removed", ref.name);
}

Result<Node> OuterNodes::Lookup(const NodeRef& directory, std::string_view name) {
  return Child(PCACHE_TRY(PlaceOf(directory.ino)), name);
}

Result<Node> OuterNodes::Child(const Place& place, std::string_view name) {
  if (place.is_top) return OwnPacksOf(*place.version, place.ino);
  if (place.version != nullptr) {
    const Stored stored = PCACHE_TRY(StoredIn(place, name));
    return OuterNode(OuterIno(place.ino, name), place.ino, name, stored.attributes);
  }
  if (place.dataset.empty()) return DatasetIn(place, name);
  if (!dataset::CheckName(name)) return NoOuterNode(name);
  const Instant began = Now();
  Result<Node> node = VersionIn(place, *PCACHE_TRY(catalog_.Get(place.dataset)), name);
  if (!Is(node, Code::kNotFound)) return node;
  return VersionIn(place, *PCACHE_TRY(catalog_.Get(place.dataset, began)), name);
}

Result<Node> OuterNodes::DatasetIn(const Place& place, std::string_view name) {
  if (!place.in_packs && name == dataset::kPacksDirectoryName) {
    return Enter(place, {.in_packs = true}, name, OpenToAll());
  }
  if (!dataset::CheckName(name)) return NoOuterNode(name);
  const Catalog::ListingPtr listing = PCACHE_TRY(catalog_.Get(std::string(name)));
  Node node = Enter(place, {.in_packs = place.in_packs, .dataset = std::string(name)}, name,
                    listing->audience);
  SetTimes(node.attributes, listing->versions.rbegin()->second->created_ns);
  node.valid_for = TimeLeftOf(*listing);
  return node;
}

Result<Node> OuterNodes::VersionIn(const Place& place, const Catalog::Listing& listing,
                                   std::string_view name) {
  const auto tag = listing.tags.find(name);
  const bool is_tag = tag != listing.tags.end();
  const auto found =
      listing.versions.find(is_tag ? tag->second : dataset::ParseVersionName(name).value_or(0));
  if (found == listing.versions.end()) return NoOuterNode(name);
  const Catalog::Summary& version = *found->second;

  Node node;
  if (is_tag) {
    dataset::Traits traits = OpenToAll();
    traits.mode = S_IFLNK | ACCESSPERMS;
    // Its number changes with its target, so that nothing cached can outlast a move.
    node = OuterNode(OuterIno(place.ino ^ version.id, name), place.ino, name,
                     AttributesOf(version.id, traits, fmt::format("v{}", version.number).size()));
  } else if (place.in_packs) {
    node = Enter(place, {.in_packs = true, .dataset = place.dataset, .version = &version}, name,
                 OpenToAll());
  } else {
    node = VersionNode::DescribeTop(version, place.ino);
  }
  SetTimes(node.attributes, version.created_ns);
  node.valid_for = TimeLeftOf(listing);
  return node;
}

Result<OuterNodes::Stored> OuterNodes::StoredIn(const Place& place, std::string_view name) {
  const Catalog::Summary& version = *place.version;
  const auto reader = PCACHE_TRY(catalog_.Open(version));
  const dataset::Manifest& manifest = reader->manifest();
  const auto object = ParseObjectName(name, manifest.object_count());
  if (!object) return NoOuterNode(name);

  const bool is_manifest = *object == kManifestObject;
  const bool is_public =
      is_manifest ? manifest.is_public() : PCACHE_TRY(catalog_.HasPublicObjects(version));
  dataset::Traits traits = OpenToAll();
  traits.mode = S_IFREG | (is_public ? 0444 : 0400);
  const uint64_t size = is_manifest ? reader->record().manifest().size()
                                    : PCACHE_TRY(manifest.GetObject(*object)).size;
  Stored stored{reader, *object, AttributesOf(version.id + *object, traits, size)};
  SetTimes(stored.attributes, version.created_ns);
  return stored;
}

Result<std::optional<OuterNodes::Stored>> OuterNodes::FindStored(const NodeRef& ref) {
  if (ref.ino == top_.ino) return std::nullopt;
  const Place place = PCACHE_TRY(PlaceOf(ref.parent));
  if (place.version == nullptr || place.is_top) return std::nullopt;
  return PCACHE_TRY(StoredIn(place, ref.name));
}

Result<std::string> OuterNodes::ReadLink(const NodeRef& ref) {
  const Node node = PCACHE_TRY(Get(ref));
  if (!S_ISLNK(node.attributes.mode)) {
    return Fail(Code::kInvalid, "'{}' is not a symbolic link", ref.name);
  }
  return fmt::format("v{}", catalog_.Find(node.attributes.data_version)->number);
}

Result<std::vector<std::string>> OuterNodes::NamesIn(const Place& place) {
  if (place.dataset.empty()) return catalog_.Names();
  std::vector<std::string> names;
  if (place.version != nullptr) {
    const uint32_t count = PCACHE_TRY(catalog_.Open(*place.version))->manifest().object_count();
    for (uint32_t i = 0; i < count; ++i) names.push_back(std::to_string(i));
    names.emplace_back(dataset::kManifestFileName);
  } else if (const auto listing = catalog_.Get(place.dataset, Now())) {
    for (const auto& [number, version] : (*listing)->versions) {
      names.push_back(fmt::format("v{}", number));
    }
    for (const auto& [tag, number] : (*listing)->tags) names.push_back(tag);
  } else if (!Is(listing, Code::kNotFound)) {
    return std::unexpected(listing.error());
  }
  std::ranges::sort(names);
  return names;
}

Result<DirectoryPage> OuterNodes::List(const NodeRef& directory, std::string_view after) {
  const Place place = PCACHE_TRY(PlaceOf(directory.ino));
  DirectoryPage page;
  for (const std::string& name : PCACHE_TRY(NamesIn(place))) {
    if (name <= after) continue;
    Result<Node> found = Child(place, name);
    if (Is(found, Code::kNotFound)) continue;
    Node node = PCACHE_TRY(std::move(found));
    // A listing cannot depend on who asks, and a name may say much.
    if (place.dataset.empty() && !AdmitsEveryone(node.attributes.mode)) continue;
    page.nodes.push_back(std::move(node));
  }
  return page;
}

}  // namespace pcache::client
