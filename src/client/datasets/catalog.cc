#include "client/datasets/catalog.h"

#include <algorithm>

#include "base/cancel.h"
#include "client/datasets/audience.h"
#include "dataset/names.h"
#include "rpc/dataset_methods.h"

namespace pcache::client {
namespace {

constexpr Duration kListingLifetime = 1s;
// Versions never change, so their readers hardly wait for a master that is down.
constexpr Duration kRelistingPatience = 2s;
constexpr Duration kListingLifetimeInOutage = 20s;
constexpr size_t kMaxOpenVersions = 64;
// A mount has little memory to spare, and the kernel keeps what it has read.
constexpr uint64_t kCopiedBytesInTree = 8 * kMiB;
// Each costs the fetch of a manifest.
constexpr int kMaxVersionsExamined = 8;

}  // namespace

Catalog::Catalog(Client& client, TreeOptions options)
    : client_(client), options_(std::move(options)) {}

Result<std::vector<std::string>> Catalog::Names() {
  std::vector<std::string> names;
  pb::ListDatasetsRequest request;
  while (true) {
    const auto page = PCACHE_TRY(client_.master().Call(rpc::kListDatasets, request));
    for (const pb::DatasetReply& each : page.datasets()) names.push_back(each.dataset().name());
    if (!page.more() || page.datasets().empty()) return names;
    request.set_after(names.back());
  }
}

Result<Catalog::ListingPtr> Catalog::Get(const std::string& name, Instant since) {
  std::vector<std::shared_ptr<VersionReader>> removed;  // Outlives the lock.
  Lock lock(mutex_);
  ListingPtr last;
  const auto suffices = [&] {
    const auto found = listings_.find(name);
    last = found != listings_.end() ? found->second : nullptr;
    return last && last->asked_at >= std::max(since, expired_at_) && Now() < last->good_until;
  };
  bool enough = false;
  PCACHE_TRY(WaitUntil(changed_, lock, Instant::max(), [&] {
    enough = suffices();
    return enough || !asking_.contains(name);
  }));
  if (enough) return last;
  const bool may_fall_back = last && last->asked_at >= std::max(since, expired_at_);
  asking_.insert(name);
  lock.unlock();

  const auto ask = [&] { return Ask(name); };
  Result<Listing> listing = may_fall_back ? AnswerWithin(kRelistingPatience, ask) : ask();
  if (may_fall_back && (Is(listing, Code::kUnreachable) || Is(listing, Code::kUnavailable))) {
    listing = *last;
    listing->good_until = Now() + kListingLifetimeInOutage;
  }

  lock.lock();
  asking_.erase(name);
  changed_.notify_all();
  if (listing || Is(listing, Code::kNotFound)) {
    removed = TakeRemoved(name, listing ? &*listing : nullptr);
    listings_.erase(name);
  }
  if (!listing) return std::unexpected(std::move(listing).error());
  return listings_[name] = std::make_shared<const Listing>(*std::move(listing));
}

Result<Catalog::Listing> Catalog::Ask(const std::string& name) {
  Listing listing{.audience = OpenToAll(), .asked_at = Now()};
  std::set<std::string> sources;
  pb::ListVersionsRequest request;
  request.set_name(name);
  pb::ListVersionsReply page;
  do {
    page = PCACHE_TRY(client_.master().Call(rpc::kListVersions, request));
    for (const pb::DatasetVersion& version : page.versions()) {
      listing.versions[version.number()] = Remember(version);
      sources.insert(version.source());
      request.set_after(version.number());
    }
  } while (page.more() && !page.versions().empty());
  if (listing.versions.empty()) return Fail(Code::kNotFound, "{} has no version yet", name);

  for (const auto& [tag, number] : page.dataset().tags()) {
    if (listing.versions.contains(number)) listing.tags[tag] = number;
  }
  listing.tags[std::string(dataset::kLatest)] = listing.versions.rbegin()->first;
  if (options_.shared) listing.audience = PCACHE_TRY(AudienceOf(client_, options_.root, sources));
  listing.good_until = Now() + kListingLifetime;
  return listing;
}

void Catalog::Expire() {
  const std::scoped_lock lock(mutex_);
  expired_at_ = Now();
}

const Catalog::Summary* Catalog::Remember(const pb::DatasetVersion& record) {
  const std::scoped_lock lock(summaries_mutex_);
  const Summary summary{
      .name = record.name(),
      .number = record.number(),
      .id = record.id(),
      .parent = record.parent(),
      .created_ns = record.created_ns(),
      .top = {
          .mode = S_IFDIR | (record.mode() & ALLPERMS), .uid = record.uid(), .gid = record.gid()}};
  return &summaries_.try_emplace(record.id(), summary).first->second;
}

const Catalog::Summary* Catalog::Find(uint64_t id) {
  const std::shared_lock lock(summaries_mutex_);
  const auto found = summaries_.find(id);
  return found != summaries_.end() ? &found->second : nullptr;
}

std::vector<std::shared_ptr<VersionReader>> Catalog::TakeRemoved(const std::string& name,
                                                                 const Listing* now) {
  std::vector<std::shared_ptr<VersionReader>> removed;
  std::erase_if(readers_, [&](const auto& each) {
    const Summary* version = each.first;
    if (version->name != name) return false;
    if (now != nullptr) {
      const auto listed = now->versions.find(version->number);
      if (listed != now->versions.end() && listed->second == version) return false;
    }
    removed.push_back(each.second.reader);
    return true;
  });
  return removed;
}

Result<std::shared_ptr<VersionReader>> Catalog::Open(const Summary& version) {
  std::shared_ptr<VersionReader> closed;  // Outlives the lock.
  Lock lock(mutex_);
  PCACHE_TRY(
      WaitUntil(changed_, lock, Instant::max(), [&] { return !opening_.contains(&version); }));
  if (const auto found = readers_.find(&version); found != readers_.end()) {
    found->second.used_at = ++uses_;
    return found->second.reader;
  }
  opening_.insert(&version);
  lock.unlock();

  const std::string reference = fmt::format("{}@v{}", version.name, version.number);
  auto loaded = VersionReader::Load(client_.master(), client_.worker(), reference,
                                    {.copied_bytes = kCopiedBytesInTree});
  if (Is(loaded, Code::kNotFound) || (loaded && (*loaded)->record().id() != version.id)) {
    loaded = Fail(Code::kStale, "{} has been removed", reference);
  }

  lock.lock();
  opening_.erase(&version);
  changed_.notify_all();
  std::shared_ptr<VersionReader> reader = PCACHE_TRY(std::move(loaded));
  if (readers_.size() == kMaxOpenVersions) {
    const auto idlest = std::ranges::min_element(
        readers_, {}, [](const auto& each) { return each.second.used_at; });
    closed = std::move(readers_.extract(idlest).mapped().reader);
  }
  readers_[&version] = {reader, ++uses_};
  return reader;
}

Result<bool> Catalog::HasPublicObjects(const Summary& version) {
  if (const std::scoped_lock lock(mutex_); public_objects_.contains(&version)) {
    return public_objects_.at(&version);
  }
  const ListingPtr listing = PCACHE_TRY(Get(version.name));
  const Summary* next = &version;
  bool all_public = false;
  for (int examined = 0; examined < kMaxVersionsExamined; ++examined) {
    if (!PCACHE_TRY(Open(*next))->manifest().is_public()) break;
    all_public = next->parent == 0 || !options_.shared;
    const auto parent = listing->versions.find(next->parent);
    if (all_public || parent == listing->versions.end()) break;
    next = parent->second;
  }
  const std::scoped_lock lock(mutex_);
  return public_objects_[&version] = all_public;
}

}  // namespace pcache::client
