#include "master/job_table.h"

#include "jobs/runner.h"
#include "master/keys.h"
#include "rpc/job_methods.h"
#include "store/rocks_store.h"
#include "support/results.h"
#include "support/scratch.h"

namespace pcache::cli {
namespace {

using testing::FailsWith;
using testing::Must;

class JobRecords : public ::testing::Test, public Clock {
 protected:
  static constexpr LeaseId kFirst = 11;
  static constexpr LeaseId kSecond = 22;

  JobRecords() {
    master::ServeJobTable(*store_, table_, *this);
    SetLease(kFirst, "alive");
    SetLease(kSecond, "alive");
  }

  [[nodiscard]] int64_t NowNs() const override { return now_.count(); }

  void SetLease(LeaseId lease, std::optional<std::string> value) {
    Must(store_->Apply({.mutations = {{master::keys::Lease(lease), std::move(value)}}}));
  }

  pb::JobRef Submit(const std::vector<std::string>& paths = {"/data"}) {
    pb::JobRef ref;
    ref.set_id(Must(jobs::Submit(table_, pb::Job::WARM, paths)).id());
    return ref;
  }

  pb::JobRef SubmitOn(pb::Job::Kind kind, const std::string& dataset) {
    pb::DatasetTask task;
    task.set_name(dataset);
    pb::JobRef ref;
    ref.set_id(
        Must(jobs::SubmitOnDataset(table_, kind, std::vector<std::string>{"/data"}, task)).id());
    return ref;
  }

  Result<pb::Job> Claim(pb::JobRef ref, LeaseId lease) {
    ref.set_lease(lease);
    return table_.Call(rpc::kClaimJob, ref);
  }

  Result<pb::Job> Finish(const pb::JobRef& ref, LeaseId lease, uint64_t failed = 0) {
    pb::ReportJobRequest report;
    report.set_id(ref.id());
    report.set_lease(lease);
    report.set_finished(true);
    report.mutable_progress()->set_failed(failed);
    return table_.Call(rpc::kReportJob, report);
  }

  size_t StoredPages() { return Must(Must(store_->Read())->Scan("Jp", "Jq", 1000)).size(); }

  Duration now_ = 1s;
  testing::TempDir scratch_;
  std::unique_ptr<store::Store> store_ = Must(store::OpenRocksStore(scratch_.path(), 16 * kMiB));
  rpc::Dispatcher table_;
};

TEST_F(JobRecords, NoTwoRunnersWorkOnOneDataset) {
  const pb::JobRef fold = SubmitOn(pb::Job::FOLD, "a");
  const pb::JobRef removal = SubmitOn(pb::Job::REMOVE_DATASET, "a");
  const pb::JobRef recovery = SubmitOn(pb::Job::RECOVER_DATASETS, "");
  EXPECT_EQ(Must(Claim(fold, kFirst)).dataset().name(), "a");

  EXPECT_TRUE(Is(Claim(removal, kSecond), Code::kWouldBlock));
  EXPECT_TRUE(Is(Claim(recovery, kSecond), Code::kWouldBlock));
  EXPECT_TRUE(Claim(SubmitOn(pb::Job::FOLD, "b"), kSecond));
  EXPECT_TRUE(Claim(Submit(), kSecond));

  Must(Claim(fold, kSecond));
  Must(Finish(fold, kSecond));
  EXPECT_TRUE(Claim(removal, kSecond));
}

TEST_F(JobRecords, AListLargerThanAnyCommitComesBackWholeAndGoesWithItsJob) {
  std::vector<std::string> paths(30'000);
  for (size_t i = 0; i < paths.size(); ++i) paths[i] = fmt::format("/{:0200}", i);
  pb::JobRef ref = Submit(paths);

  std::vector<std::string> stored;
  for (const uint32_t pages = Must(Claim(ref, kFirst)).pages(); ref.page() < pages;
       ref.set_page(ref.page() + 1)) {
    const pb::JobPaths page = Must(table_.Call(rpc::kGetJobPaths, ref));
    stored.insert(stored.end(), page.paths().begin(), page.paths().end());
  }
  EXPECT_TRUE(stored == paths);
  EXPECT_EQ(Must(Finish(ref, kFirst)).state(), pb::Job::DONE);
  EXPECT_EQ(StoredPages(), 0);
}

TEST_F(JobRecords, ADeposedRunnerCannotReport) {
  const pb::JobRef ref = Submit();
  Must(Claim(ref, kFirst));
  Must(Claim(ref, kSecond));
  EXPECT_TRUE(FailsWith(Finish(ref, kFirst), Code::kConflict));
  EXPECT_EQ(Must(Finish(ref, kSecond, /*failed=*/1)).state(), pb::Job::FAILED);
}

TEST_F(JobRecords, ARunnerWhoseLeaseEndedCanNeitherReportNorClaim) {
  const pb::JobRef ref = Submit();
  Must(Claim(ref, kFirst));
  SetLease(kFirst, std::nullopt);
  EXPECT_TRUE(FailsWith(Finish(ref, kFirst), Code::kLeaseExpired));
  EXPECT_TRUE(FailsWith(Claim(ref, kFirst), Code::kLeaseExpired));
}

TEST_F(JobRecords, CancellingIsFinal) {
  const pb::JobRef ref = Submit();
  Must(Claim(ref, kFirst));
  Must(table_.Call(rpc::kCancelJob, ref));
  EXPECT_TRUE(FailsWith(Finish(ref, kFirst), Code::kConflict));
  EXPECT_TRUE(FailsWith(Claim(ref, kSecond), Code::kConflict));
  EXPECT_EQ(Must(table_.Call(rpc::kGetJob, ref)).state(), pb::Job::CANCELLED);
}

TEST_F(JobRecords, EndedJobsAndAbandonedDraftsArePrunedButWaitingOnesStay) {
  const pb::JobRef waiting = Submit();
  pb::JobPaths abandoned;
  abandoned.set_id(Must(table_.Call(rpc::kDraftJob, {})).id());
  abandoned.add_paths("/half");
  Must(table_.Call(rpc::kAddJobPaths, abandoned));
  for (int i = 0; i < 110; ++i) Must(table_.Call(rpc::kCancelJob, Submit()));
  EXPECT_EQ(Must(table_.Call(rpc::kListJobs, {})).jobs_size(), 102);

  for (int round = 0; round < 2; ++round) {
    now_ += 8 * 24h;
    Must(table_.Call(rpc::kCancelJob, Submit()));
  }
  EXPECT_EQ(Must(table_.Call(rpc::kListJobs, {})).jobs_size(), 2);
  EXPECT_EQ(Must(table_.Call(rpc::kGetJob, waiting)).state(), pb::Job::QUEUED);
  EXPECT_EQ(StoredPages(), 1);
}

}  // namespace
}  // namespace pcache::cli
