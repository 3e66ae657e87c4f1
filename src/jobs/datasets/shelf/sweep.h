#pragma once

#include <set>
#include <span>

#include "jobs/datasets/shelf/ledger.h"

// Freeing what no version needs. Nothing outside the shelf is ever deleted.
namespace pcache::jobs {

// Beside an object's key: says that its upload was begun, so that the parts can be freed.
inline constexpr std::string_view kBegunSuffix = ".begun";

// Frees all that no version needs, whichever PCache made it, and that no open draft may come to
// need. Returns the bytes. If it cannot tell what a version needs, it fails before freeing any.
[[nodiscard]] Result<uint64_t> SweepShelf(const Shelf& shelf);
// What that would return once these versions had been removed. Changes nothing.
[[nodiscard]] Result<uint64_t> MeasureSweep(const Shelf& shelf, const std::set<uint64_t>& numbers);

// Ends a draft, and frees all that it stored except the keys in `kept`.
[[nodiscard]] Status EndDraft(const Shelf& shelf, uint64_t id, const std::set<std::string>& kept);
// The same for the drafts of this PCache's jobs that ended with no version.
[[nodiscard]] Status EndAbandonedDrafts(const Shelf& shelf);
// Whether the draft with this id may have become a version.
[[nodiscard]] bool MayBePublished(const Catalog& catalog, uint64_t id);

}  // namespace pcache::jobs
