#include "jobs/datasets/fold/recheck.h"

#include "jobs/datasets/fold/crew.h"

namespace pcache::jobs::fold {
namespace {

constexpr size_t kRereadThreads = 16;

bool LookAlike(const pb::FoldNode& one, const pb::FoldNode& other) {
  return one.mode() == other.mode() && one.uid() == other.uid() && one.gid() == other.gid() &&
         one.size() == other.size() && one.link_target() == other.link_target();
}

// A new stamp need not mean new bytes, so they are read again.
Result<bool> HasSameBytes(Source& source, const Item& file, const pb::FoldPlace& place) {
  bool same = false;
  PCACHE_TRY(
      source.WithContent(file, [&](const pb::Content& content, const Source::Read& read) -> Status {
        same = PCACHE_TRY(Measure(content, read)).digest() == place.digest();
        return {};
      }));
  return same;
}

}  // namespace

Status Recheck(Source& source, const SortedTable& before, const SortedTable& after,
               const SortedTable& places) {
  std::mutex mutex;
  Status verdict;  // Guarded by mutex.
  const auto blame = [&](const Item& item, std::string_view what) {
    const std::scoped_lock lock(mutex);
    verdict = source.Blame(item.path, what);
  };
  SortedTable::Cursor old_items(before);
  SortedTable::Cursor new_items(after);
  SortedTable::Cursor old_places(places);
  std::optional<Item> was = PCACHE_TRY(NextItem(old_items));
  std::optional<Item> now = PCACHE_TRY(NextItem(new_items));
  Crew crew("recheck", kRereadThreads);
  while (was || now) {
    if (!was || (now && now->key < was->key)) {
      blame(*now, "appeared");
      now = PCACHE_TRY(NextItem(new_items));
      continue;
    }
    const pb::FoldPlace place = PCACHE_TRY(NextPlace(old_places, *was));
    const bool remains = now && now->key == was->key;
    if (!remains || !LookAlike(was->node, now->node)) {
      blame(*was, remains ? "changed" : "vanished");
    } else if (now->node.stamp() != place.stamp()) {
      PCACHE_TRY(crew.Start([&, file = *now, place]() -> Status {
        if (!PCACHE_TRY(HasSameBytes(source, file, place))) blame(file, "changed");
        return {};
      }));
    }
    was = PCACHE_TRY(NextItem(old_items));
    if (remains) now = PCACHE_TRY(NextItem(new_items));
  }
  PCACHE_TRY(crew.Finish());
  return verdict;
}

}  // namespace pcache::jobs::fold
