#include "jobs/cluster/dirty_files.h"

#include <map>
#include <unordered_set>

#include "base/cancel.h"
#include "cluster/copies.h"
#include "rpc/upkeep_methods.h"

namespace pcache::jobs {
namespace {

// For a page. A link whose store is down must not hold up the repair of the others for long.
constexpr Duration kDirtyFilesPatience = 20s;

std::vector<DirtyFiles::Need> NeedsOf(const pb::Inode& file) {
  std::map<std::pair<BlobId, uint32_t>, DirtyFiles::Need> needs;
  const auto add = [&](const pb::Content& content, uint32_t DirtyFiles::Need::* length) {
    for (const pb::Extent& extent : content.extents()) {
      if (!extent.dirty()) continue;
      const BlobId blob = BlobId::FromBytes(extent.blob());
      // No worker can have more, so a commit that claims it shows as a loss.
      const uint64_t start = std::min(extent.blob_offset(), kMaxWrittenBlobBytes - 1);
      const ByteRange range{start, std::min(extent.length(), kMaxWrittenBlobBytes - start)};
      cluster::ForEachStripeIn(range, [&](uint32_t stripe, uint32_t reach) {
        auto& need = needs.try_emplace({blob, stripe}, blob, stripe).first->second;
        need.*length = std::max(need.*length, reach);
      });
    }
  };
  add(file.content(), &DirtyFiles::Need::content_length);
  add(file.fallback(), &DirtyFiles::Need::fallback_length);
  std::vector<DirtyFiles::Need> all;
  all.reserve(needs.size());
  for (const auto& [key, need] : needs) all.push_back(need);
  return all;
}

}  // namespace

Result<DirtyFiles> ListDirtyFiles(rpc::Channel& master) {
  DirtyFiles dirty;
  std::unordered_set<Ino> seen;
  pb::ListDirtyFilesRequest request;
  do {
    const CancelScope patience([end = Now() + kDirtyFilesPatience] { return Now() >= end; });
    const pb::ListDirtyFilesReply page = PCACHE_TRY(master.Call(rpc::kListDirtyFiles, request));
    dirty.missing.insert(page.missing().begin(), page.missing().end());
    for (const pb::Inode& file : page.files()) {
      if (!seen.insert(file.ino()).second) continue;
      dirty.files.push_back({file.ino(), file.content().sequence(), NeedsOf(file)});
    }
    request.set_after(page.next());
  } while (!request.after().empty());
  return dirty;
}

}  // namespace pcache::jobs
