#include "cluster/copies.h"

#include <map>
#include <set>

#include "base/cancel.h"
#include "rpc/holding_methods.h"

namespace pcache::cluster {
namespace {

// Confirming is quick, and shares one sync. Copying is not, but is rare.
constexpr size_t kStripesPerHold = 512;
// A worker that cannot reach the bytes may be cut off itself; several are not all so unlucky.
constexpr int kMaxFruitlessCopies = 3;

// Rounds of Hold calls, each to all the workers concerned at once.
class CopyMaker {
 public:
  CopyMaker(View& view, std::span<DirtyStripe> stripes, bool durable)
      : view_(view), stripes_(stripes), durable_(durable), progress_(stripes.size()) {}

  Status Run(FanOut& fan_out) {
    for (DirtyStripe& stripe : stripes_) {
      stripe.fate = DirtyStripe::Fate::kUnseen;
      stripe.holders.clear();
      stripe.trouble = "no worker is up";
    }
    for (bool first = true;; first = false) {
      std::vector<Batch> batches = Plan(first);
      if (batches.empty()) return {};
      PCACHE_TRY(fan_out.Run(batches.size(), [&](size_t i) { return Ask(batches[i]); }));
      for (const Batch& batch : batches) Absorb(batch);
    }
  }

 private:
  struct Question {
    size_t stripe = 0;
    bool only_if_held = false;
  };
  struct Batch {
    WorkerId worker = 0;
    std::vector<Question> questions;
    Result<pb::HoldReply> reply;
  };
  struct Progress {
    std::vector<WorkerId> refused;
    int fruitless = 0;
  };

  std::vector<Batch> Plan(bool first) {
    const auto map = view_.map();
    std::vector<Batch> batches;
    std::map<WorkerId, size_t> filling;
    const auto ask = [&](WorkerId worker, Question question) {
      const auto open = filling.find(worker);
      if (open == filling.end() || batches[open->second].questions.size() == kStripesPerHold) {
        filling[worker] = batches.size();
        batches.push_back({.worker = worker});
      }
      batches[filling[worker]].questions.push_back(question);
    };
    for (size_t i = 0; i < stripes_.size(); ++i) {
      const DirtyStripe& stripe = stripes_[i];
      // The likely ones are counted on, so that the usual case takes one round.
      std::vector<WorkerId> counted = stripe.holders;
      for (const WorkerId id : first ? std::span(stripe.likely) : std::span<const WorkerId>()) {
        const pb::Worker* worker = map->FindWorker(id);
        if (worker == nullptr || !worker->up() || view_.IsSuspect(id)) continue;
        ask(id, {i, true});
        if (worker->drain() == pb::Worker::SERVING) counted.push_back(id);
      }
      if (counted.size() >= stripe.copies || progress_[i].fruitless >= kMaxFruitlessCopies)
        continue;
      std::vector<WorkerId> excluded = progress_[i].refused;
      excluded.insert(excluded.end(), failed_.begin(), failed_.end());
      for (const WorkerId id : ChooseAnswering(view_, *map, stripe.blob, stripe.index, counted,
                                               excluded, stripe.copies - counted.size())) {
        ask(id, {i, false});
      }
    }
    return batches;
  }

  Status Ask(Batch& batch) const {
    pb::HoldRequest request;
    request.set_durable(durable_);
    for (const Question& question : batch.questions) {
      const DirtyStripe& stripe = stripes_[question.stripe];
      pb::HoldRequest::Stripe& wanted = *request.add_stripes();
      wanted.set_blob(stripe.blob.bytes());
      wanted.set_index(stripe.index);
      wanted.set_length(stripe.length);
      wanted.set_only_if_held(question.only_if_held);
      wanted.set_grant(stripe.grant);
    }
    batch.reply = view_.worker(batch.worker).Call(rpc::kHold, request);
    if (batch.reply && batch.reply->outcomes_size() != request.stripes_size()) {
      batch.reply = Fail(Code::kInternal, "it skipped some stripes");
    }
    if (Cancelled()) return Fail(Code::kInterrupted, "interrupted");
    return Is(batch.reply, Code::kDenied) ? std::unexpected(batch.reply.error()) : Status();
  }

  void Absorb(const Batch& batch) {
    if (!batch.reply || batch.reply->draining()) failed_.insert(batch.worker);
    int answer = 0;
    for (const Question& question : batch.questions) {
      DirtyStripe& stripe = stripes_[question.stripe];
      Progress& progress = progress_[question.stripe];
      const auto blame = [&](std::string_view message) {
        stripe.trouble = fmt::format("worker {}: {}", FormatWorkerId(batch.worker), message);
      };
      if (!batch.reply) {
        blame(batch.reply.error().message);
        continue;
      }
      const pb::HoldReply::Outcome& outcome = batch.reply->outcomes(answer++);
      if (outcome.code() == 0) {
        stripe.fate = DirtyStripe::Fate::kHeld;
        if (!batch.reply->draining()) stripe.holders.push_back(batch.worker);
        continue;
      }
      blame(outcome.error());
      if (question.only_if_held || batch.reply->draining()) continue;
      progress.refused.push_back(batch.worker);
      const auto code = static_cast<Code>(outcome.code());
      if (code == Code::kUnreachable || code == Code::kCorrupt) ++progress.fruitless;
      if (code != Code::kNotCached) continue;
      progress.fruitless = kMaxFruitlessCopies;
      if (stripe.fate == DirtyStripe::Fate::kUnseen) stripe.fate = DirtyStripe::Fate::kNowhere;
    }
  }

  View& view_;
  const std::span<DirtyStripe> stripes_;
  const bool durable_;
  std::vector<Progress> progress_;  // For each stripe.
  std::set<WorkerId> failed_;       // Of no use for any.
};

}  // namespace

Status BringToCopies(View& view, FanOut& fan_out, std::span<DirtyStripe> stripes, bool durable) {
  return CopyMaker(view, stripes, durable).Run(fan_out);
}

bool CanHold(const View& view, const Map& map, WorkerId worker) {
  const pb::Worker* known = map.FindWorker(worker);
  return known != nullptr && known->up() && known->drain() == pb::Worker::SERVING &&
         !view.IsSuspect(worker);
}

std::vector<WorkerId> ChooseAnswering(const View& view, const Map& map, BlobId blob,
                                      uint32_t stripe, std::span<const WorkerId> holders,
                                      std::vector<WorkerId> excluded, size_t count) {
  while (true) {
    std::vector<WorkerId> chosen = map.ChooseHolders(blob, stripe, holders, excluded, count);
    const size_t before = excluded.size();
    std::ranges::copy_if(chosen, std::back_inserter(excluded),
                         [&](WorkerId id) { return view.IsSuspect(id); });
    if (excluded.size() == before) return chosen;
  }
}

}  // namespace pcache::cluster
