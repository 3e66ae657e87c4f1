#include "jobs/datasets/context.h"

#include "base/slash_path.h"
#include "cluster/link_channel.h"
#include "rpc/dataset_methods.h"
#include "rpc/master_methods.h"

namespace pcache::jobs {

Result<pb::Link> FindLink(const DatasetContext& context, LinkId id) {
  cluster::LinkChannel master(context.client.master(), id);
  pb::Link link = PCACHE_TRY(master.Call(rpc::kMasterStatus, {})).link();
  if (link.id() == 0) {
    return Fail(Code::kInvalid, "a dataset must lie within one link; see 'pcache link ls'");
  }
  if (link.path().empty()) link.set_path("/");
  return link;
}

Result<pb::Link> LinkOf(const DatasetContext& context, const client::Node& node) {
  return FindLink(context, node.ref.link);
}

Result<std::optional<pb::DatasetReply>> FindDataset(const DatasetContext& context,
                                                    std::string_view name) {
  pb::DatasetRef ref;
  ref.set_name(std::string(name));
  auto found = context.client.master().Call(rpc::kGetDataset, ref);
  if (Is(found, Code::kNotFound)) return std::nullopt;
  pb::DatasetReply reply = PCACHE_TRY(std::move(found));
  const std::string& scope = context.job.scope();
  if (scope.empty() || IsAtOrUnder(reply.dataset().scope(), scope)) return reply;
  return Fail(Code::kDenied, "the name {} belongs to a dataset that this key does not reach", name);
}

void NoteVersion(Tally& tally, std::string_view name, uint64_t number) {
  static constexpr int kMaxReportedVersions = 100;
  tally.Update([&](pb::Job::Progress& progress) {
    if (progress.versions_size() < kMaxReportedVersions) {
      progress.add_versions(fmt::format("{}@v{}", name, number));
    }
  });
}

void NoteStoredBytes(Tally& tally, uint64_t bytes) {
  tally.Update([&](pb::Job::Progress& progress) {
    progress.set_stored_bytes(progress.stored_bytes() + bytes);
  });
}

}  // namespace pcache::jobs
