#include "jobs/datasets/fold/fold.h"

#include <algorithm>

#include "base/cancel.h"
#include "base/log.h"
#include "base/slash_path.h"
#include "jobs/datasets/fold/assemble.h"
#include "jobs/datasets/fold/recheck.h"
#include "jobs/datasets/fold/stow.h"
#include "jobs/datasets/shelf/ledger.h"
#include "jobs/datasets/shelf_jobs.h"

namespace pcache::jobs::fold {
namespace {

constexpr uint64_t kLeastSortBytes = 4 * kMiB;
constexpr Duration kRetryPause = 2s;

// Only at the root of a link is the folder that holds datasets hidden.
Status CheckPacksOutsideSource(const Site& site) {
  const std::string& packs_url = site.job.dataset().packs_url();
  if (packs_url.empty()) return {};
  const std::string& source = site.job.first_path();
  const pb::Link link = PCACHE_TRY(LinkHolding(site, source));
  const std::string source_url = ChildPath(link.url(), PathBelow(source, link.path()));
  if (packs_url == link.url() || !IsAtOrUnder(packs_url, source_url)) return {};
  return Fail(Code::kInvalid, "--packs {} lies inside it; choose another place", packs_url);
}

// Several large files are read at once, and what is read ahead must not push itself out.
Result<uint64_t> ReadAheadBytes(client::Client& client) {
  return std::clamp(PCACHE_TRY(client.GetSpace()).capacity_bytes / 64, kMiB, 128 * kMiB);
}

Result<Draft::Contents> Build(const DatasetContext& context, Draft& draft) {
  const std::string& scratch = context.scratch_directory;
  const uint64_t sort_bytes = std::max(context.memory_bytes / 2, kLeastSortBytes);
  Source source(context, draft.link().id(), PCACHE_TRY(ReadAheadBytes(context.client)));

  SortedTable inventory(scratch, sort_bytes);
  PCACHE_TRY(source.Survey(inventory, [&](uint64_t files, uint64_t bytes) {
    context.tally.Update([&](pb::Job::Progress& progress) {
      progress.set_total_files(progress.total_files() + files);
      progress.set_total_bytes(progress.total_bytes() + bytes);
    });
  }));
  context.tally.Update([](pb::Job::Progress& progress) { progress.set_counted(true); });

  Holdings holdings(draft, scratch, sort_bytes);
  SortedTable places(scratch, sort_bytes);
  PCACHE_TRY(holdings.Load());
  PCACHE_TRY(Stow(context, source, holdings, inventory, places));
  PCACHE_TRY(holdings.Seal());
  Draft::Contents contents = PCACHE_TRY(Assemble(scratch, inventory, places, holdings));

  SortedTable now(scratch, sort_bytes);
  PCACHE_TRY(source.Survey(now, [](uint64_t /*files*/, uint64_t /*bytes*/) {}));
  PCACHE_TRY(Recheck(source, inventory, now, places));
  return contents;
}

// Failing would throw away all that is stored, so an outage is outlasted for as long as each try
// gets further than the last.
Result<pb::DatasetVersion> BuildAndPublish(const DatasetContext& context, Draft& draft) {
  while (true) {
    auto contents = Build(context, draft);
    const bool outage = Is(contents, Code::kUnavailable) || Is(contents, Code::kUnreachable);
    if (!outage || context.tally.Read().stored_bytes() == 0) {
      return draft.Publish(PCACHE_TRY(std::move(contents)));
    }
    LogWarning("job {} will go on: {}", context.job.id(), contents.error().message);
    PCACHE_TRY(SleepFor(kRetryPause));
    context.tally.Update([](pb::Job::Progress& progress) { progress.Clear(); });
  }
}

}  // namespace
}  // namespace pcache::jobs::fold

namespace pcache::jobs {

Status Fold(const DatasetContext& context) {
  const Site site = SiteOf(context);
  PCACHE_TRY(fold::CheckPacksOutsideSource(site));
  const auto draft = PCACHE_TRY(BeginDraft(site, context.job.first_path()));
  const Result<pb::DatasetVersion> version =
      draft->published() ? *draft->published() : fold::BuildAndPublish(context, *draft);
  context.tally.Update([&](pb::Job::Progress& progress) {
    progress.set_stored_bytes(version ? version->added_bytes() : 0);
    if (!version) return;
    progress.set_files(version->files());
    progress.set_bytes(version->bytes());
  });
  if (!version) {
    draft->Discard();
    return std::unexpected(version.error());
  }
  NoteVersion(context.tally, version->name(), version->number());
  return {};
}

}  // namespace pcache::jobs
