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

void ChainTraffic::Add(std::span<const WorkerId> workers, int parcels) {
  const std::scoped_lock lock(mutex_);
  for (const WorkerId worker : workers) {
    if ((parcels_[worker] += parcels) == 0) parcels_.erase(worker);
  }
}

int ChainTraffic::To(WorkerId worker) const {
  const std::scoped_lock lock(mutex_);
  const auto found = parcels_.find(worker);
  return found != parcels_.end() ? found->second : 0;
}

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
    if (!hopeless) Recruit(parcel, waiting);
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

void WriteChain::Recruit(const Parcel& parcel, std::vector<WorkerId>& waiting) const {
  const auto map = view_.map();
  std::erase_if(waiting, [&](WorkerId id) { return !cluster::CanHold(view_, *map, id); });
  std::vector<WorkerId> counted = members_;
  counted.insert(counted.end(), waiting.begin(), waiting.end());
  if (parcel.home != 0) counted.push_back(parcel.home);
  const size_t choices = parcel.bytes.size() >= kMinParcelBytes ? kHolderChoices : 1;
  while (counted.size() < map->CopiesOf(blob_)) {
    const WorkerId next = ChooseNext(*map, counted, choices);
    if (next == 0) break;
    counted.push_back(next);
    waiting.push_back(next);
  }
}

WorkerId WriteChain::ChooseNext(const cluster::Map& map, std::span<const WorkerId> holders,
                                size_t choices) const {
  const auto shares_rack = [&](WorkerId id) {
    const std::string& rack = map.FindWorker(id)->rack();
    return !rack.empty() && std::ranges::any_of(holders, [&](WorkerId holder) {
      const pb::Worker* known = map.FindWorker(holder);
      return known != nullptr && known->rack() == rack;
    });
  };
  std::vector<WorkerId> passed = refused_;
  WorkerId best = 0;
  for (size_t tried = 0; tried < choices && (best == 0 || traffic_.To(best) > 0); ++tried) {
    const auto next = cluster::ChooseAnswering(view_, map, blob_, stripe_, holders, passed, 1);
    if (next.empty() || (best != 0 && shares_rack(next[0]) && !shares_rack(best))) break;
    if (best == 0 || traffic_.To(next[0]) < traffic_.To(best)) best = next[0];
    passed.push_back(next[0]);
  }
  return best;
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
  traffic_.Add(workers, 1);
  auto answer = view_.worker(workers[0]).Call(rpc::kAppendBlob, request, payload);
  traffic_.Add(workers, -1);
  const pb::AppendBlobReply reply = PCACHE_TRY(std::move(answer));
  return std::min<size_t>(size_t{1} + reply.passed_on(), workers.size());
}

}  // namespace pcache::client
