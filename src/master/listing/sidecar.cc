#include "master/listing/sidecar.h"

#include "base/log.h"
#include "base/trace.h"
#include "master/listing/packing.h"

namespace pcache::master {
namespace {

constexpr std::string_view kSidecarPrefix = ".pcache/dirs/";
constexpr std::string_view kSidecarMagic = "PCSIDE\x01";
constexpr size_t kMaxIndexedSidecars = 4000;
constexpr uint64_t kMaxSidecarBytes = 256 * kMiB;
// Labels past this are left out, lest they make the owners and modes unreadable too.
constexpr uint64_t kMaxLabelledBytes = kMaxSidecarBytes / 2;

}  // namespace

std::string SidecarObject(std::string_view prefix) {
  // Hashed, so that it fits whatever the path's length; without the link, so that it can be copied.
  return std::string(kSidecarPrefix) + BlobId::OfObject(0, prefix, {}).hex();
}

Result<std::string> ComposeSidecar(Tree& tree, const pb::Inode& directory) {
  pb::Sidecar sidecar;
  uint64_t labelled_bytes = 0;
  const auto add = [&](const std::string& name, pb::Inode inode, const std::string& version) {
    if (!inode.traits().label().empty()) {
      labelled_bytes += name.size() + inode.traits().ByteSizeLong() + version.size();
      if (labelled_bytes > kMaxLabelledBytes) inode.mutable_traits()->clear_label();
    }
    // A directory origin has symbolic links of its own, and those come with a version.
    if (AreUsual(tree.link(), inode.traits()) || (!IsFile(inode) && !version.empty())) return;
    pb::Sidecar::Item& item = *sidecar.add_items();
    item.set_name(name);
    *item.mutable_traits() = inode.traits();
    if (AreTiedToBytes(inode.traits())) item.set_version(version);
    if (!IsFile(inode)) item.set_mtime_ns(inode.mtime_ns());
  };
  if (IsRoot(directory)) add(".", directory, {});
  PCACHE_TRY(tree.ForEachChild(directory, {}, Freshness::kFresh, [&](Child& child) -> Result<bool> {
    add(child.name, std::move(child.inode), child.entry.version());
    return true;
  }));
  if (sidecar.items().empty()) return std::string();
  sidecar.set_prefix(PCACHE_TRY(tree.PrefixOf(directory)));
  if (labelled_bytes > kMaxLabelledBytes) {
    LogWarning("{} has more S3 metadata than a sidecar holds; some objects lose theirs",
               PathOfKey(sidecar.prefix()));
  }
  return Pack(kSidecarMagic, sidecar);
}

std::optional<Listed> WithSidecar(std::optional<Listed> found, const pb::Sidecar::Item* item) {
  if (item == nullptr) return found;
  const uint32_t type = item->traits().mode() & S_IFMT;
  if (!found && type != S_IFREG && type != S_IFDIR) {
    found = Listed{.name = item->name(),
                   .type = type,
                   .mtime_ns = item->mtime_ns(),
                   .ctime_ns = item->mtime_ns()};
  }
  if (!found || found->type != type || !found->extra.empty()) return found;
  pb::ListingExtra extra;
  *extra.mutable_traits() = item->traits();
  // Keeping the old mtime would hide an outside change from make and rsync.
  if (item->version() != found->version) {
    extra.mutable_traits()->clear_mtime();
    extra.mutable_traits()->clear_atime();
    extra.mutable_traits()->clear_label();
  }
  found->extra = extra.SerializeAsString();
  return found;
}

void SidecarReader::Anticipate(const pb::Inode& directory, int64_t not_before_ns) {
  if (directory.has_sidecar()) return;
  const std::unique_lock lock(mutex_, std::try_to_lock);
  if (!lock || indexed_ns_ >= not_before_ns) return;
  // If this fails, `Read` tries again and reports it.
  indexer_.TrySubmit([this, not_before_ns] { std::ignore = KnownAbsentAsOf({}, not_before_ns); });
}

Result<SidecarReader::Answer> SidecarReader::Read(const pb::Inode& directory,
                                                  int64_t not_before_ns) {
  const InHop hop(Hop::kOrigin);
  const std::string key = SidecarObject(directory.source());
  if (!directory.has_sidecar()) {
    if (const auto as_of_ns = PCACHE_TRY(KnownAbsentAsOf(key, not_before_ns))) {
      return Answer{.as_of_ns = *as_of_ns};
    }
  }
  const int64_t now_ns = context_.clock.NowNs();
  Result<SidecarItems> items = Fetch(key);
  for (int retry = 0; retry < 3 && Is(items, Code::kStale); ++retry) items = Fetch(key);
  if (Is(items, Code::kCorrupt)) {
    LogWarning("ignoring {}, the sidecar of {}: {}", key, PathOfKey(directory.source()),
               items.error().message);
    items = SidecarItems();
  }
  if (!items) return Wrap(items.error(), "read " + key);
  return Answer{std::move(*items), now_ns};
}

Result<std::optional<int64_t>> SidecarReader::KnownAbsentAsOf(const std::string& key,
                                                              int64_t not_before_ns) {
  const std::scoped_lock lock(mutex_);
  if (indexed_ns_ < not_before_ns || indexed_ns_ > context_.clock.NowNs()) PCACHE_TRY(Reindex());
  if (too_many_ || present_.contains(key)) return std::nullopt;
  return indexed_ns_;
}

Status SidecarReader::Reindex() {
  const int64_t began_ns = context_.clock.NowNs();
  std::unordered_set<std::string> present;
  origin::ListRequest request{.prefix = std::string(kSidecarPrefix)};
  do {
    Result<origin::ListPage> page = context_.origin->List(request);
    // Credentials that cannot look there have written nothing there.
    if (Is(page, Code::kDenied)) page = origin::ListPage();
    if (!page) return Wrap(page.error(), "list the sidecars");
    for (origin::Object& object : page->objects) present.insert(std::move(object.key));
    request.token = page->next_token;
  } while (!request.token.empty() && present.size() < kMaxIndexedSidecars);
  too_many_ = !request.token.empty();
  present_ = std::move(present);
  indexed_ns_ = began_ns;
  return {};
}

Result<SidecarItems> SidecarReader::Fetch(const std::string& key) {
  Result<origin::Object> head = context_.origin->Head(key);
  if (Is(head, Code::kNotFound)) return SidecarItems();
  const origin::Object object = PCACHE_TRY(std::move(head));
  if (object.size == 0 || object.size > kMaxSidecarBytes) {
    return Fail(Code::kCorrupt, "it has {} bytes", object.size);
  }
  std::string packed;
  PCACHE_TRY(context_.origin->Read(key, object.version, {0, object.size}, [&](ByteView bytes) {
    packed += AsText(bytes);
    return Status();
  }));
  pb::Sidecar sidecar;
  PCACHE_TRY(Unpack(kSidecarMagic, packed, sidecar));
  SidecarItems items;
  for (pb::Sidecar::Item& item : *sidecar.mutable_items()) {
    const std::string name = item.name();
    const uint32_t mode = item.traits().mode();
    const bool known_type = S_ISREG(mode) || S_ISDIR(mode) || S_ISLNK(mode) || S_ISFIFO(mode) ||
                            S_ISSOCK(mode) || S_ISCHR(mode) || S_ISBLK(mode);
    if (known_type && (name == "." || CheckName(name))) items.emplace(name, std::move(item));
  }
  return items;
}

}  // namespace pcache::master
