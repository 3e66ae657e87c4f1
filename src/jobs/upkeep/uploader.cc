#include "jobs/upkeep/uploader.h"

#include "base/cancel.h"
#include "base/log.h"
#include "jobs/upkeep/transfer.h"
#include "rpc/upkeep_methods.h"

namespace pcache::jobs {
namespace {

constexpr Duration kOriginDownMemory = 10s;

// A lease can outlive an uploader, and a mount's can outlive the process, but not the machine's
// run.
uint64_t NextAttempt() {
  static std::atomic<uint64_t> last = Duration(Now().time_since_epoch()).count();
  return ++last;
}

}  // namespace

Uploader::Uploader(client::LinkClient& client, origin::Resolver origins, WorkerId worker,
                   size_t max_queued)
    : client_(client),
      origins_(std::move(origins)),
      worker_(worker),
      pool_("persist", kParallel, max_queued) {}

Result<bool> Uploader::Take(const google::protobuf::RepeatedPtrField<std::string>& keys,
                            Revision uploaded_before) {
  size_t started = 0;
  // Keys that only wait never ask the origin, and must not shut out those that they wait for.
  const auto origin_down = [this] { return Now() < down_until_.load(); };
  for (const std::string& key : keys) {
    // While the origin is down, a few attempts a round are enough to notice its return.
    if (origin_down() && started >= kParallel) break;
    if (const std::scoped_lock lock(mutex_); !in_flight_.insert(key).second) continue;
    ++started;
    Status queued = pool_.Submit([this, key, uploaded_before] {
      Persist(key, uploaded_before);
      Forget(key);
    });
    if (!queued) Forget(key);
    PCACHE_TRY(std::move(queued));
  }
  return !origin_down();
}

void Uploader::Forget(const std::string& key) {
  const std::scoped_lock lock(mutex_);
  in_flight_.erase(key);
}

bool Uploader::idle() {
  const std::scoped_lock lock(mutex_);
  return in_flight_.empty();
}

void Uploader::Persist(const std::string& key, Revision uploaded_before) {
  pb::BeginWorkRequest begin;
  begin.set_lease(client_.lease());
  begin.set_key(key);
  begin.set_uploaded_before(uploaded_before);
  begin.set_attempt(NextAttempt());
  begin.set_worker(worker_);
  const Result<pb::Work> work = client_.master().Call(rpc::kBeginWork, begin);
  if (work && work->action() == pb::Work::NONE) return;
  // Neither is the key's fault.
  if (Is(work, Code::kUnreachable) || Is(work, Code::kLeaseExpired)) return;

  const Result<pb::FinishWorkRequest> outcome =
      work ? Perform(*work, begin.lease()) : std::unexpected(work.error());
  if (Cancelled() && !outcome) return;
  down_until_ = Is(outcome, Code::kUnavailable) ? Now() + kOriginDownMemory : Instant();

  pb::FinishWorkRequest finish = outcome.value_or(pb::FinishWorkRequest());
  if (!outcome) {
    finish.set_outcome(pb::FinishWorkRequest::FAILED);
    finish.set_error(outcome.error().message);
  }
  finish.set_lease(begin.lease());
  finish.set_key(key);
  finish.set_attempt(begin.attempt());
  Status finished = Finish(finish);
  if (Is(finished, Code::kLeaseExpired) && work && worker_ != 0) finished = ReportLate(key, *work);
  // The intent is on record, so the next attempt finds out what happened.
  if (!finished) LogWarning("recording the upload of {}: {}", key, finished.error().message);
}

Result<pb::FinishWorkRequest> Uploader::Perform(const pb::Work& work, LeaseId lease) {
  const auto in_doubt = [&] { return worker_ != 0 && !client_.IsSureOf(lease); };
  const CancelScope fence(in_doubt);
  const std::shared_ptr<origin::Origin> origin = PCACHE_TRY(origins_(work.link()));
  if (!in_doubt()) {
    Result<pb::FinishWorkRequest> outcome = Transfer(client_, *origin, work);
    if (!Is(outcome, Code::kInterrupted)) return outcome;
  }
  return Fail(Code::kInterrupted, "its uploader lost touch with the masters");
}

// Only an answer tells us whether the lease lasted.
Status Uploader::Finish(const pb::FinishWorkRequest& finish) {
  while (true) {
    const auto finished = client_.master().Call(rpc::kFinishWork, finish);
    if (finished) return {};
    if (!Is(finished, Code::kUnreachable)) return std::unexpected(finished.error());
    PCACHE_TRY(SleepFor(250ms));
  }
}

Status Uploader::ReportLate(const std::string& key, const pb::Work& work) {
  pb::FinishWorkRequest late;
  late.set_key(key);
  late.set_outcome(pb::FinishWorkRequest::LATE);
  if (work.action() == pb::Work::UPLOAD) {
    const Result<origin::Object> head = PCACHE_TRY(origins_(work.link()))->Head(work.key());
    if (!head && !Is(head, Code::kNotFound)) return std::unexpected(head.error());
    if (head && head->write_id == work.write_id()) late.set_version(head->version);
  }
  return Finish(late);
}

}  // namespace pcache::jobs
