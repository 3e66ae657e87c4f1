#include "master/listing/drop.h"

#include <algorithm>
#include <unordered_set>

#include "base/cancel.h"
#include "base/log.h"
#include "master/keys.h"
#include "master/listing/fold.h"
#include "master/transact.h"

namespace pcache::master {
namespace {

// Shares of the quota. History and uncollected pages need the rest.
constexpr double kDropIdleAbove = 0.5;
constexpr double kDropAnyAbove = 0.6;
constexpr double kListingsWaitAbove = 0.65;
constexpr Duration kLongestWaitForRoom = 10s;
// Lets the lookup that asked for a listing finish with it.
constexpr Duration kYoungestDropped = 2s;
// A pass frees about this share of the quota, since the store shows it only after compaction.
constexpr double kDroppedPerPass = 0.05;
constexpr uint64_t kTypicalEntryBytes = 32;
constexpr uint64_t kTypicalListingBytes = 256;
constexpr size_t kMaxDropsPerPass = 10'000;

struct ColdListing {
  int64_t listed_ns = 0;
  Ino directory = 0;
  auto operator<=>(const ColdListing&) const = default;
};

// A listing in use is replaced every so often, so its age says when it was last used.
Result<std::set<ColdListing>> FindColdest(Transaction& txn, int64_t listed_before_ns) {
  std::set<ColdListing> coldest;
  PCACHE_TRY(txn.ForEach(
      keys::Of(keys::Table::kListedTime), [&](const store::Record& record) -> Result<bool> {
        const int64_t listed_ns = PCACHE_TRY(Parse<pb::Number>(record.key, record.value)).value();
        if (listed_ns < listed_before_ns) coldest.insert({listed_ns, keys::IdOf(record.key)});
        if (coldest.size() > kMaxDropsPerPass) coldest.erase(std::prev(coldest.end()));
        return !Cancelled();
      }));
  return coldest;
}

// The next listing numbers its entries from `next_birth`. That must not renumber a locked file, or
// a directory: one that is being read or worked in cannot be looked up again by its name.
Result<bool> WouldRenumberWhatIsInUse(Tree& tree, Ino directory, const pb::Listing& listing,
                                      uint64_t next_birth) {
  std::unordered_set<Ino> locked;
  PCACHE_TRY(tree.txn().ForEach(keys::Of(keys::Table::kLocks),
                                [&](const store::Record& record) -> Result<bool> {
                                  locked.insert(keys::IdOf(record.key));
                                  return true;
                                }));
  tree.txn().ForbidWrites(keys::Of(keys::Table::kLocks));
  DirectoryCursor cursor(tree.txn(), tree.context().pages, directory, listing);
  while (const auto item = PCACHE_TRY(cursor.Next())) {
    if (item->row) continue;
    const Listed& listed = item->listed.value();
    if (listed.type == S_IFDIR && listed.birth != next_birth) return true;
    if (!locked.empty() && locked.contains(InoOf(directory, listed))) return true;
  }
  return false;
}

// Returns about how many bytes that frees.
Result<uint64_t> DropListing(Tree& tree, Ino ino) {
  Transaction& txn = tree.txn();
  auto directory = PCACHE_TRY(tree.GetInode(ino));
  const auto listing = PCACHE_TRY(txn.Get<pb::Listing>(keys::Listing(ino)));
  if (!directory || !listing || listing->entries() == 0 ||
      PCACHE_TRY(txn.Has(keys::Move(tree.link().id(), ino)))) {
    return 0;
  }
  directory->set_dropped_revision(txn.revision() + 1);
  // A file that was moved away keeps its number, which a new object of its name must not get.
  if (PCACHE_TRY(txn.Has(keys::DirectoryTime(ino)))) directory->set_first_birth(txn.revision() + 1);
  if (PCACHE_TRY(WouldRenumberWhatIsInUse(tree, ino, *listing, directory->first_birth()))) return 0;
  PCACHE_TRY(tree.PutInode(*directory));
  txn.Delete(keys::Listing(ino));
  txn.Delete(keys::ListedTime(ino));
  return kTypicalListingBytes + (listing->entries() * kTypicalEntryBytes);
}

}  // namespace

Status AwaitRoomForListing(Context& context) {
  for (const Instant deadline = Now() + kLongestWaitForRoom; Now() < deadline;) {
    const store::Usage usage = context.store.Measure().value_or(store::Usage());
    if (static_cast<double>(usage.used_bytes) <=
        kListingsWaitAbove * static_cast<double>(usage.quota_bytes)) {
      break;
    }
    PCACHE_TRY(DropColdListings(context));
    PCACHE_TRY(SleepFor(250ms));
  }
  return {};
}

Status DropColdListings(Context& context) {
  const store::Usage usage = context.store.Measure().value_or(store::Usage());
  const auto quota = static_cast<double>(usage.quota_bytes);
  const auto used = static_cast<double>(usage.used_bytes);
  if (usage.quota_bytes == 0 || used < kDropIdleAbove * quota) return {};

  const Duration idle = used < kDropAnyAbove * quota
                            ? std::max(Duration(context.link.refresh_ns()), kYoungestDropped)
                            : kYoungestDropped;
  Transaction txn = PCACHE_TRY(Transaction::Begin(context.store));
  uint64_t freed = 0;
  size_t dropped = 0;
  for (const ColdListing& cold :
       PCACHE_TRY(FindColdest(txn, context.clock.NowNs() - idle.count()))) {
    if (static_cast<double>(freed) > kDroppedPerPass * quota || Cancelled()) break;
    const uint64_t bytes = PCACHE_TRY(
        Compute<uint64_t>(context, [&](Tree& tree) { return DropListing(tree, cold.directory); }));
    if (bytes == 0) continue;
    PCACHE_TRY(RemoveOldPages(context.store, cold.directory));
    freed += bytes;
    ++dropped;
  }
  if (dropped > 0) {
    LogInfo("dropped {} cold listings of {}, since the store is {:.0f}% full", dropped,
            context.link.path(), 100 * used / quota);
  }
  return {};
}

}  // namespace pcache::master
