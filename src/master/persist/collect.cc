#include <algorithm>

#include "base/written_blob.h"
#include "master/keys.h"
#include "master/leases.h"
#include "master/persist/work.h"
#include "master/transact.h"
#include "rpc/content.h"

namespace pcache::master {
namespace {

constexpr int kDeadBlobsPerReply = 4096;

// Says which blobs hold no file's dirty bytes, and drops the notes that said otherwise.
class BlobJudge {
 public:
  explicit BlobJudge(Tree& tree) : tree_(tree) {}

  Result<bool> IsNeeded(const pb::JudgeBlobsRequest::Item& item) {
    const BlobId blob = BlobId::FromBytes(item.id());
    if (item.lease() != 0 && PCACHE_TRY(MayYetBeCommitted(blob, item.lease()))) return true;
    bool needed = false;
    PCACHE_TRY(
        tree_.txn().ForEach(keys::BlobUses(blob), [&](const store::Record& note) -> Result<bool> {
          needed = PCACHE_TRY(DirtyBlobsOf(keys::UserOf(note.key)))->contains(blob);
          if (!needed) tree_.txn().Delete(note.key);
          return !needed;
        }));
    return needed;
  }

 private:
  // A writer may commit any part of its blob, until it says otherwise or its lease ends.
  Result<bool> MayYetBeCommitted(BlobId blob, LeaseId lease) {
    const auto [known, added] = writers_.try_emplace(lease);
    if (added) {
      known->second = PCACHE_TRY(
          tree_.txn().Get<pb::LeaseState>(keys::LeaseState(lease), Transaction::Depend::kNo));
    }
    if (!known->second) return false;
    const pb::BlobsInUse& blobs = known->second->blobs();
    const bool begun = ((SerialOf(blob) - blobs.first()) & kSerialMask) < blobs.count();
    return WriterOf(blob) != lease || !begun ||
           std::ranges::count(blobs.open(), SerialOf(blob)) > 0;
  }

  Result<const std::set<BlobId>*> DirtyBlobsOf(Ino ino) {
    const auto [known, added] = dirty_.try_emplace(ino);
    if (added) {
      if (const auto file = PCACHE_TRY(tree_.GetInode(ino))) {
        known->second = rpc::DirtyBlobs(file->content());
        known->second.merge(rpc::DirtyBlobs(file->fallback()));
      }
    }
    return &known->second;
  }

  Tree& tree_;
  std::map<LeaseId, std::optional<pb::LeaseState>> writers_;
  std::map<Ino, std::set<BlobId>> dirty_;
};

struct Collected {
  std::set<BlobId> blobs;
  std::string next;  // Where to go on; empty at the end.
};

Result<Collected> CollectSome(Tree& tree, const std::string& from) {
  Collected collected;
  std::optional<Holds> holds;
  const auto visit = [&](const store::Record& orphan) -> Result<bool> {
    if (tree.txn().half_full()) {
      collected.next = orphan.key;
      return false;
    }
    if (!holds) holds = PCACHE_TRY(ReadHolds(tree.txn()));
    const Ino ino = keys::IdOf(orphan.key);
    if (orphan.revision > holds->seen_by_all || holds->open.contains(ino)) return true;
    if (const auto file = PCACHE_TRY(tree.GetInode(ino))) {
      collected.blobs.merge(rpc::AllBlobs(file->content()));
    }
    tree.txn().Delete(orphan.key);
    PCACHE_TRY(tree.DeleteInode(ino));
    return true;
  };
  PCACHE_TRY(tree.txn().ForEach(keys::Of(keys::Table::kOrphan), visit, from));
  return collected;
}

}  // namespace

Result<pb::JudgeBlobsReply> JudgeBlobs(Context& context, const pb::JudgeBlobsRequest& request) {
  pb::JudgeBlobsReply reply;
  for (int done = 0; done < request.items_size();) {
    pb::JudgeBlobsReply batch;
    done = PCACHE_TRY(Compute<int>(context, [&](Tree& tree) -> Result<int> {
      BlobJudge judge(tree);
      batch.Clear();
      int next = done;
      for (; next < request.items_size() && !tree.txn().half_full(); ++next) {
        const auto& item = request.items(next);
        if (!PCACHE_TRY(judge.IsNeeded(item))) batch.add_released(item.id());
      }
      return next;
    }));
    reply.MergeFrom(batch);
  }
  // Else a power failure could bring back a record that needs a blob which is gone.
  if (!reply.released().empty()) PCACHE_TRY(context.store.Sync());
  return reply;
}

Result<pb::CollectReply> Collect(Context& context, const pb::Empty& /*request*/) {
  pb::JudgeBlobsRequest candidates;
  std::string next;
  do {
    const Collected collected = PCACHE_TRY(
        Compute<Collected>(context, [&](Tree& tree) { return CollectSome(tree, next); }));
    for (const BlobId blob : collected.blobs) candidates.add_items()->set_id(blob.bytes());
    next = collected.next;
  } while (!next.empty() && candidates.items_size() < kDeadBlobsPerReply);

  // The file that replaced an unlinked one may still have its blobs to fall back on.
  pb::CollectReply reply;
  *reply.mutable_dead_blobs() = PCACHE_TRY(JudgeBlobs(context, candidates)).released();
  reply.set_more(!next.empty());
  return reply;
}

}  // namespace pcache::master
