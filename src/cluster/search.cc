#include "cluster/search.h"

#include <algorithm>

#include "base/cancel.h"
#include "base/hash.h"
#include "cluster/stripes.h"
#include "rpc/worker_methods.h"

namespace pcache::cluster {
namespace {

constexpr size_t kRememberedFinds = 1024;
constexpr Duration kMapPatience = 2s;

// Whether every other worker would say the same.
bool EndsSearch(const Error& error) {
  return Cancelled() || error.code == Code::kDenied || error.code == Code::kInvalid ||
         error.code == Code::kTooLarge;
}

// A worker that could not say may have a good copy, so that outweighs a damaged one.
void NoteSearchTrouble(Error& trouble, WorkerId worker, const Error& error) {
  if (error.code == Code::kNotCached || trouble.code == Code::kUnreachable) return;
  trouble = {error.code == Code::kCorrupt ? Code::kCorrupt : Code::kUnreachable,
             fmt::format("worker {}: {}", FormatWorkerId(worker), error.message)};
}

Result<std::shared_ptr<const Map>> RefreshBriefly(View& view) {
  const CancelScope patience([deadline = Now() + kMapPatience] { return Now() >= deadline; });
  return view.Refresh();
}

}  // namespace

Search::Search(View& view, WorkerId self, Hedger& hedger, FanOut& fan_out)
    : view_(view),
      self_(self),
      hedger_(hedger),
      fan_out_(fan_out),
      salt_(Random64()),
      found_on_(kRememberedFinds) {}

Result<pb::ReadBlobReply> Search::AskLikely(pb::ReadBlobRequest request, ByteBuffer out) {
  request.set_reach(pb::NOWHERE);
  const BlobId id = BlobId::FromBytes(request.blob().id());
  const uint32_t stripe = StripeOf(request.offset());
  const std::shared_ptr<const Map> map = view_.map();
  std::vector<WorkerId> likely = LikelyHolders(*map, id, stripe);
  // The holders take turns, or a checkpoint that every node reads would all come from its head.
  const size_t copies = MayBeWritten(id) ? std::min<size_t>(map->CopiesOf(id), likely.size()) : 0;
  if (copies > 1) std::swap(likely.front(), likely[(salt_ + stripe) % copies]);
  {
    const std::scoped_lock lock(mutex_);
    const WorkerId* last = found_on_.Find(id);
    if (last != nullptr && std::ranges::count(likely, *last) == 0) likely.push_back(*last);
  }
  std::erase_if(likely, [&](WorkerId each) { return each == self_ || view_.IsSuspect(each); });

  for (std::span<const WorkerId> left = likely; !left.empty(); left = left.subspan(1)) {
    Result<pb::ReadBlobReply> reply = hedger_.Read(left.front(), left.subspan(1), request, out);
    if (reply || EndsSearch(reply.error())) return reply;
  }
  return Fail(Code::kNotCached, "byte {} of blob {} is not where it was put", request.offset(),
              id.hex());
}

Result<pb::ReadBlobReply> Search::AskEveryone(pb::ReadBlobRequest request, ByteBuffer out) {
  request.set_reach(pb::NOWHERE);
  const std::shared_ptr<const Map> map = view_.map();
  Result<pb::ReadBlobReply> reply = Canvass(*map, request, out);
  if (reply || EndsSearch(reply.error())) return reply;
  // It may be on a worker that has only just come.
  const auto fresh = RefreshBriefly(view_);
  if (Cancelled()) return Fail(Code::kInterrupted, "interrupted");
  if (!fresh) {
    if (Is(reply, Code::kUnreachable)) return reply;
    return Fail(Code::kUnreachable, "{}, and no master says whether there are other workers",
                reply.error().message);
  }
  if ((*fresh)->message().version() == map->message().version()) return reply;
  return Canvass(**fresh, request, out);
}

Result<pb::ReadBlobReply> Search::Canvass(const Map& map, const pb::ReadBlobRequest& request,
                                          ByteBuffer out) {
  const BlobId id = BlobId::FromBytes(request.blob().id());
  Error trouble{Code::kNotCached, "no worker has it"};
  std::vector<WorkerId> sound;
  std::vector<WorkerId> suspects;
  for (const pb::Worker& worker : map.message().workers()) {
    if (worker.id() == self_) continue;
    if (worker.up()) {
      (view_.IsSuspect(worker.id()) ? suspects : sound).push_back(worker.id());
    } else if (worker.drain() != pb::Worker::DRAINED) {
      NoteSearchTrouble(trouble, worker.id(), {Code::kUnreachable, "it is down, and may have it"});
    }
  }
  for (const std::vector<WorkerId>* group : {&sound, &suspects}) {
    const std::vector<WorkerId> holders =
        PCACHE_TRY(Poll(*group, request.blob(), {request.offset(), out.size()}, trouble));
    for (const WorkerId holder : holders) {
      Result<pb::ReadBlobReply> reply = hedger_.Read(holder, {}, request, out);
      if (reply) {
        const std::scoped_lock lock(mutex_);
        found_on_.Put(id, holder);
      }
      if (reply || EndsSearch(reply.error())) return reply;
      NoteSearchTrouble(trouble, holder, reply.error());
    }
  }
  return Wrap(std::move(trouble),
              fmt::format("find byte {} of blob {}", request.offset(), id.hex()));
}

Result<std::vector<WorkerId>> Search::Poll(std::span<const WorkerId> workers, const pb::Blob& blob,
                                           ByteRange range, Error& trouble) {
  pb::StatBlobsRequest request;
  pb::StatBlobsRequest::Range& asked = *request.add_ranges();
  asked.set_id(blob.id());
  asked.set_offset(range.offset);
  asked.set_length(range.length);
  asked.set_grant(blob.grant());
  std::vector<Result<pb::StatBlobsReply>> replies(workers.size());
  PCACHE_TRY(fan_out_.Run(workers.size(), [&](size_t i) -> Status {
    replies[i] = view_.worker(workers[i]).Call(rpc::kStatBlobs, request);
    if (!replies[i] && EndsSearch(replies[i].error())) return std::unexpected(replies[i].error());
    return {};
  }));

  // A damaged copy may still have these bytes.
  const auto promising = [&](const pb::StatBlobsReply::State& state) {
    return state.cached_bytes() >= range.length || state.damaged();
  };
  std::vector<WorkerId> holders;
  for (size_t i = 0; i < workers.size(); ++i) {
    if (!replies[i]) {
      NoteSearchTrouble(trouble, workers[i], {Code::kUnreachable, replies[i].error().message});
    } else if (std::ranges::any_of(replies[i]->states(), promising)) {
      holders.push_back(workers[i]);
    }
  }
  return holders;
}

}  // namespace pcache::cluster
