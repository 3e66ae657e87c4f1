#include "client/router/census.h"

#include <algorithm>
#include <map>

#include "base/cancel.h"
#include "base/limits.h"
#include "cluster/stripes.h"
#include "rpc/worker_methods.h"

namespace pcache::client {
namespace {

constexpr size_t kCensusThreads = 32;
constexpr size_t kQuestionsPerCall = 16'384;
// Up to this many workers are all asked. Of more, only the likely ones or a sample are.
constexpr int kFewWorkers = 16;
constexpr Duration kSampleLifetime = 1s;
constexpr Duration kSamplePatience = 250ms;

ByteRange BoundedRange(const pb::StatBlobsRequest::Range& range) {
  const uint64_t offset = std::min(range.offset(), kMaxFileBytes);
  return {offset, std::min(range.length(), kMaxFileBytes - offset)};
}

}  // namespace

Census::Census(cluster::View& view, WorkerId home, WriteRouter& writes, rpc::Dispatcher& dispatcher)
    : view_(view), home_(home), writes_(writes), fan_out_("pcache-census", kCensusThreads) {
  dispatcher.Handle(rpc::kStatBlobs, std::bind_front(&Census::Stat, this));
  dispatcher.Handle(rpc::kWorkerStatus, std::bind_front(&Census::Describe, this));
}

Result<pb::StatBlobsReply> Census::Stat(const pb::StatBlobsRequest& request) {
  const std::shared_ptr<const cluster::Map> map = view_.map();
  std::vector<Question> questions;
  for (const pb::StatBlobsRequest::Range& range : request.ranges()) {
    const BlobId id = BlobId::FromBytes(range.id());
    PCACHE_TRY(writes_.Settle(id));
    Question& question = questions.emplace_back(range, WhomToAsk(*map, id, BoundedRange(range)));
    if (range.grant().empty()) question.range.set_grant(writes_.GrantFor(id));
  }
  std::vector<Answer> answers = PCACHE_TRY(Ask(questions));

  // What is spread over several workers is counted again, a stripe at a time.
  std::vector<Question> details;
  std::vector<size_t> detail_of;
  for (size_t i = 0; i < questions.size(); ++i) {
    Answer& answer = answers[i];
    const ByteRange range = BoundedRange(questions[i].range);
    if (answer.holders.size() < 2 || answer.most_sound_bytes >= range.length ||
        cluster::FirstStripeOf(range) == range) {
      continue;
    }
    answer.most_bytes = answer.most_sound_bytes = 0;
    for (const ByteRange part : cluster::CutAt(kStripeBytes, range)) {
      Question& detail = details.emplace_back(questions[i].range, answer.holders);
      detail.range.set_offset(part.offset);
      detail.range.set_length(part.length);
      detail_of.push_back(i);
    }
  }
  const std::vector<Answer> parts = PCACHE_TRY(Ask(details));
  for (size_t i = 0; i < parts.size(); ++i) {
    answers[detail_of[i]].most_bytes += parts[i].most_bytes;
    answers[detail_of[i]].most_sound_bytes += parts[i].most_sound_bytes;
  }

  pb::StatBlobsReply reply;
  for (size_t i = 0; i < answers.size(); ++i) {
    pb::StatBlobsReply::State& state = *reply.add_states();
    state.set_cached_bytes(answers[i].most_bytes);
    state.set_pinned(answers[i].pinned);
    state.set_used_at(answers[i].used_at);
    state.set_damaged(answers[i].damaged &&
                      answers[i].most_sound_bytes < questions[i].range.length());
  }
  return reply;
}

std::vector<WorkerId> Census::WhomToAsk(const cluster::Map& map, BlobId id, ByteRange range) const {
  const int known = map.message().workers_size();
  std::vector<WorkerId> workers;
  if (known <= kFewWorkers || std::cmp_greater(range.length / kStripeBytes, known / 4)) {
    for (const pb::Worker& worker : map.message().workers()) {
      if (worker.up()) workers.push_back(worker.id());
    }
  } else {
    if (home_ != 0) workers.push_back(home_);
    for (const ByteRange part : cluster::CutAt(kStripeBytes, range)) {
      std::ranges::copy(cluster::LikelyHolders(map, id, StripeOf(part.offset)),
                        std::back_inserter(workers));
    }
    std::ranges::sort(workers);
    workers.erase(std::ranges::unique(workers).begin(), workers.end());
  }
  return workers;
}

Result<std::vector<Census::Answer>> Census::Ask(std::span<const Question> questions) {
  std::map<WorkerId, std::vector<size_t>> by_worker;
  for (size_t i = 0; i < questions.size(); ++i) {
    for (const WorkerId worker : questions[i].workers) by_worker[worker].push_back(i);
  }
  std::vector<std::pair<WorkerId, std::span<const size_t>>> calls;
  for (const auto& [worker, numbers] : by_worker) {
    if (view_.IsSuspect(worker)) continue;
    for (size_t first = 0; first < numbers.size(); first += kQuestionsPerCall) {
      const size_t count = std::min(kQuestionsPerCall, numbers.size() - first);
      calls.emplace_back(worker, std::span(numbers).subspan(first, count));
    }
  }

  std::mutex mutex;
  std::vector<Answer> answers(questions.size());
  PCACHE_TRY(fan_out_.Run(calls.size(), [&](size_t call) -> Status {
    const auto [worker, numbers] = calls[call];
    pb::StatBlobsRequest request;
    for (const size_t number : numbers) *request.add_ranges() = questions[number].range;
    Result<pb::StatBlobsReply> asked = view_.worker(worker).Call(rpc::kStatBlobs, request);
    if (Is(asked, Code::kUnreachable)) return {};
    const pb::StatBlobsReply reply = PCACHE_TRY(std::move(asked));
    if (reply.states_size() != request.ranges_size()) {
      return Fail(Code::kInternal, "worker {} skipped some blobs", cluster::FormatWorkerId(worker));
    }
    const std::scoped_lock lock(mutex);
    for (int i = 0; i < reply.states_size(); ++i) {
      const pb::StatBlobsReply::State& state = reply.states(i);
      Answer& answer = answers[numbers[i]];
      answer.most_bytes = std::max(answer.most_bytes, state.cached_bytes());
      if (!state.damaged()) {
        answer.most_sound_bytes = std::max(answer.most_sound_bytes, state.cached_bytes());
      }
      answer.pinned |= state.pinned();
      answer.used_at = std::max(answer.used_at, state.used_at());
      answer.damaged |= state.damaged();
      if (state.cached_bytes() > 0) answer.holders.push_back(worker);
    }
    return {};
  }));
  return answers;
}

Result<pb::WorkerStatus> Census::Describe(const pb::Empty& /*request*/) {
  const std::shared_ptr<const cluster::Map> map = view_.map();
  uint64_t capacity_bytes = 0;
  for (const pb::Worker& worker : map->message().workers()) {
    if (worker.up() && worker.drain() == pb::Worker::SERVING) {
      capacity_bytes += worker.capacity_bytes();
    }
  }
  const std::scoped_lock lock(mutex_);
  if (Now() >= sampled_at_ + kSampleLifetime) {
    sample_ = Sample(*map);
    sampled_at_ = Now();
  }
  const auto scaled = [&](uint64_t bytes) {
    return static_cast<uint64_t>(static_cast<unsigned __int128>(bytes) * capacity_bytes /
                                 std::max<uint64_t>(sample_.capacity_bytes(), 1));
  };
  pb::WorkerStatus status;
  status.set_id(home_);
  status.set_capacity_bytes(capacity_bytes);
  status.set_used_bytes(scaled(sample_.used_bytes()));
  status.set_dirty_bytes(scaled(sample_.dirty_bytes()));
  status.set_pinned_bytes(scaled(sample_.pinned_bytes()));
  return status;
}

pb::WorkerStatus Census::Sample(const cluster::Map& map) {
  std::vector<WorkerId> workers = map.Rank(BlobId::Random(), 0, kFewWorkers);
  std::erase_if(workers, [&](WorkerId worker) { return view_.IsSuspect(worker); });
  std::vector<pb::WorkerStatus> replies(workers.size());
  const CancelScope patience([deadline = Now() + kSamplePatience] { return Now() >= deadline; });
  // Whoever is slow or silent is left out.
  std::ignore = fan_out_.Run(workers.size(), [&](size_t i) {
    replies[i] = view_.worker(workers[i]).Call(rpc::kWorkerStatus, {}).value_or(pb::WorkerStatus());
    return Status();
  });
  pb::WorkerStatus sum;
  for (size_t i = 0; i < workers.size(); ++i) {
    if (replies[i].capacity_bytes() == 0) continue;
    sum.set_capacity_bytes(sum.capacity_bytes() + map.FindWorker(workers[i])->capacity_bytes());
    sum.set_used_bytes(sum.used_bytes() + replies[i].used_bytes());
    sum.set_dirty_bytes(sum.dirty_bytes() + replies[i].dirty_bytes());
    sum.set_pinned_bytes(sum.pinned_bytes() + replies[i].pinned_bytes());
  }
  return sum;
}

}  // namespace pcache::client
