#include "csi/contents.h"

#include <mutex>

#include "client/datasets/objects.h"
#include "client/datasets/version.h"
#include "csi/cluster.h"
#include "jobs/walk.h"
#include "rpc/content.h"

namespace pcache::csi {
namespace {

using Contents = std::vector<pb::Content>;

constexpr size_t kContentWalkers = 4;
// Their ids have to fit in one message.
constexpr size_t kMaxPinnedFiles = 100'000;

Result<Contents> ContentsOfVersion(client::Client& client, const std::string& reference) {
  const auto version =
      PCACHE_TRY(client::OpenVersion(client.master(), client.worker(), reference, {}));
  client::Objects objects(client.master(), version->record());
  objects.Adopt(version->manifest());
  Contents contents = {rpc::WholeObject(version->record().manifest())};
  for (dataset::ObjectIndex index = 0; index < version->manifest().object_count(); ++index) {
    contents.push_back(rpc::WholeObject(*PCACHE_TRY(objects.Get(index))));
  }
  return contents;
}

}  // namespace

Result<Contents> ContentsAt(client::Client& client, const std::string& path) {
  if (const std::string reference = VersionHolding(path); !reference.empty())
    return ContentsOfVersion(client, reference);
  std::mutex mutex;
  Result<Contents> contents;
  const auto add = [&](std::span<const jobs::WalkEntry> entries) -> Status {
    for (const jobs::WalkEntry& entry : entries) {
      if (!entry.node.is_file()) continue;
      pb::Content content = PCACHE_TRY(client.GetContent(entry.node.ref));
      const std::scoped_lock lock(mutex);
      if (!contents) break;
      if (contents->size() == kMaxPinnedFiles)
        return Fail(Code::kTooLarge, "a volume can pin {} files; fold them into a dataset",
                    kMaxPinnedFiles);
      contents->push_back(std::move(content));
    }
    return {};
  };
  const auto fail = [&](const std::string& where, const Error& error) {
    const std::scoped_lock lock(mutex);
    if (contents) contents = Wrap(error, where);
  };
  jobs::Walk walk(client, {.files = add, .failure = fail}, kContentWalkers);
  PCACHE_TRY(walk.Add(path));
  PCACHE_TRY(walk.Finish());
  return contents;
}

}  // namespace pcache::csi
