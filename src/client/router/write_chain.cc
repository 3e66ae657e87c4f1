#include "client/router/write_chain.h"

#include "base/cancel.h"
#include "cluster/copies.h"
#include "rpc/worker_methods.h"

namespace pcache::client {
namespace {

// Bytes that some worker has do not hold up their writer for more than this many refusals.
constexpr size_t kMaxChainRefusals = 4;
constexpr Duration kChainRetryPause = 100ms;

}  // namespace

Status WriteChain::Send(const Parcel& parcel, Duration patience) {
  const Instant deadline = Now() + patience;
  while (true) {
    Status sent = SendOnce(parcel);
    if (sent || Is(sent, Code::kDenied)) return sent;
    if (Now() >= deadline) {
      Error error = std::move(sent).error();
      if (error.code != Code::kNoSpace) error.code = Code::kNotCached;
      return Wrap(std::move(error), "no worker took the bytes");
    }
    PCACHE_TRY(SleepFor(kChainRetryPause));
    refused_.clear();
  }
}

Status WriteChain::SendOnce(const Parcel& parcel) {
  std::vector<WorkerId> waiting = std::exchange(members_, {});
  Status trouble = Fail(Code::kUnreachable, "none is up; see 'pcache status'");
  const auto somewhere = [&] { return parcel.home != 0 || !members_.empty(); };
  while (!Cancelled()) {
    // If a newcomer cannot find the stripe's earlier bytes, nor will the next.
    const bool hopeless =
        Is(trouble, Code::kNotCached) || (somewhere() && refused_.size() >= kMaxChainRefusals);
    if (!hopeless) Recruit(parcel.home, waiting);
    if (waiting.empty()) break;
    const Result<size_t> reached = Pass(parcel, waiting);
    if (Is(reached, Code::kDenied)) return std::unexpected(reached.error());
    if (reached) {
      // The worker where it stopped may only be cut off from the one before, so it comes next.
      const auto stop = waiting.begin() + static_cast<ptrdiff_t>(*reached);
      members_.insert(members_.end(), waiting.begin(), stop);
      waiting.erase(waiting.begin(), stop);
    } else {
      trouble = Wrap(reached.error(), "worker " + cluster::FormatWorkerId(waiting.front()));
      refused_.push_back(waiting.front());
      waiting.erase(waiting.begin());
    }
  }
  return somewhere() ? Status() : trouble;
}

void WriteChain::Recruit(WorkerId home, std::vector<WorkerId>& waiting) const {
  const auto map = view_.map();
  std::erase_if(waiting, [&](WorkerId id) { return !cluster::CanHold(view_, *map, id); });
  std::vector<WorkerId> counted = members_;
  counted.insert(counted.end(), waiting.begin(), waiting.end());
  if (home != 0) counted.push_back(home);
  const size_t copies = map->CopiesOf(blob_);
  if (counted.size() >= copies) return;
  std::ranges::copy(cluster::ChooseAnswering(view_, *map, blob_, stripe_, counted, refused_,
                                             copies - counted.size()),
                    std::back_inserter(waiting));
}

// Returns how many leading workers have the bytes: at least one.
Result<size_t> WriteChain::Pass(const Parcel& parcel, const std::vector<WorkerId>& workers) const {
  pb::AppendBlobRequest request;
  request.set_id(PieceOf(blob_, stripe_).bytes());
  request.set_offset(parcel.offset);
  request.set_lease(WriterOf(blob_));
  request.set_grant(parcel.grant);
  request.set_impatient(true);
  request.mutable_chain()->Add(std::next(workers.begin()), workers.end());
  rpc::Payload payload{.request = parcel.bytes};
  const auto reply = PCACHE_TRY(view_.worker(workers[0]).Call(rpc::kAppendBlob, request, payload));
  return std::min<size_t>(size_t{1} + reply.passed_on(), workers.size());
}

}  // namespace pcache::client
