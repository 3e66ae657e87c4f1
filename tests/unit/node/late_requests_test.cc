// Requests whose answers are lost, or that take effect long after they were sent.

#include "node/scenario.h"
#include "rpc/upkeep_methods.h"

namespace pcache::testing {
namespace {

// Answers no commit while `broken`, and keeps the last one.
class CommitTrap final : public rpc::Channel {
 public:
  explicit CommitTrap(rpc::Channel& inner) : inner_(inner) {}

  Status Invoke(uint32_t method, const rpc::Message& request, rpc::Message& reply,
                rpc::Payload& payload) override {
    if (method != rpc::kCommitWrites.id || !broken)
      return inner_.Invoke(method, request, reply, payload);
    const std::scoped_lock lock(mutex_);
    last_ = static_cast<const pb::CommitWritesRequest&>(request);
    if (delivers) PCACHE_TRY(inner_.Invoke(method, request, reply, payload));
    return Fail(Code::kUnreachable, "no answer");
  }

  Result<pb::NodeReply> DeliverLast() {
    const std::scoped_lock lock(mutex_);
    return inner_.Call(rpc::kCommitWrites, last_);
  }

  std::atomic<bool> broken = true;
  std::atomic<bool> delivers = false;

 private:
  rpc::Channel& inner_;
  std::mutex mutex_;
  pb::CommitWritesRequest last_;
};

class LateRequests : public Scenario {
 protected:
  pb::Work Begin(const std::string& key, uint64_t attempt) {
    pb::BeginWorkRequest request;
    request.set_lease(node_.client().lease());
    request.set_key(key);
    request.set_attempt(attempt);
    request.set_uploaded_before(UINT64_MAX);
    return Must(node_.dispatcher().Call(rpc::kBeginWork, request));
  }
  void Finish(const std::string& key, pb::FinishWorkRequest::Outcome outcome, uint64_t attempt,
              const std::string& version = {}) {
    pb::FinishWorkRequest request;
    request.set_lease(node_.client().lease());
    request.set_key(key);
    request.set_outcome(outcome);
    request.set_attempt(attempt);
    request.set_version(version);
    Must(node_.dispatcher().Call(rpc::kFinishWork, request));
  }
  void EndLease() {
    pb::Caller caller;
    caller.set_lease(node_.client().lease());
    Must(node_.dispatcher().Call(rpc::kCloseLease, caller));
  }
  uint64_t Queued() { return Must(client().GetBacklog(client().root(), {})).operations(); }
};

TEST_F(LateRequests, ACommitThatIsSentAgainDoesNotUndoALaterWrite) {
  node_.Start();
  Write("f", "....");
  CommitTrap trap(node_.dispatcher());
  trap.delivers = true;
  const auto other = Must(client::Connect(trap, node_.dispatcher(), {}));
  const auto file = Must(other->Open(At("f"), client::Access::kReadWrite));
  Must(file->Write(0, AsBytes("AA")));
  EXPECT_TRUE(FailsWith(file->Flush(), Code::kUnreachable));
  EXPECT_TRUE(FailsWith(file->Write(2, AsBytes("x")), Code::kUnreachable));
  EXPECT_EQ(Read("f"), "AA..");

  Write("f", "BBBB");
  trap.broken = false;
  Must(file->Write(3, AsBytes("A")));
  Must(file->Flush());
  EXPECT_EQ(Read("f"), "BBBA");
}

TEST_F(LateRequests, AnAbandonedCommitIsRefusedBeforeItsBlobIsReleased) {
  node_.master_options.lease_ttl = 5s;
  node_.Start();
  node_.StartUpkeep();
  Write("f", "kept");
  Persist();
  CommitTrap trap(node_.dispatcher());
  const auto other = Must(client::Connect(trap, node_.dispatcher(), {}));
  const LeaseId lease = other->lease();
  Must(Must(other->Open(At("f"), client::Access::kReadWrite))->Write(0, AsBytes("late")));

  EXPECT_TRUE(Eventually([&] { return Cache().dirty_bytes() == 0; }));
  EXPECT_EQ(other->lease(), lease);
  EXPECT_TRUE(FailsWith(trap.DeliverLast(), Code::kStale));
  EXPECT_EQ(Read("f"), "kept");
}

TEST_F(LateRequests, RepeatsOfAnUploadersRequestsDoNotCoverNewerChanges) {
  node_.Start();
  const std::string sidecar(1, '\0');
  const auto change = [&](const std::string& value) {
    Must(client().SetXattr(client().root(), "user.a", value, {}));
  };
  change("1");
  EXPECT_EQ(Begin(sidecar, 1).action(), pb::Work::WRITE);
  change("2");
  Begin(sidecar, 1);
  Finish(sidecar, pb::FinishWorkRequest::STORED, 1);
  EXPECT_EQ(Queued(), 1);

  EXPECT_EQ(Begin(sidecar, 2).action(), pb::Work::WRITE);
  EXPECT_EQ(Begin(sidecar, 1).action(), pb::Work::NONE);
  Finish(sidecar, pb::FinishWorkRequest::STORED, 1);
  EXPECT_EQ(Queued(), 1);
  Finish(sidecar, pb::FinishWorkRequest::STORED, 2);
  EXPECT_EQ(Queued(), 0);
}

TEST_F(LateRequests, WhatADeposedUploaderWroteLateIsPutRight) {
  node_.PutInOrigin("cold/kept", "theirs");
  node_.Start();
  node_.StartUpkeep();
  Must(client().SetXattr(client().root(), "user.a", "current", {}));
  Write("gone", "old");
  Persist();
  Unlink("gone");
  Persist();
  const Objects sidecars = InOrigin(".pcache/");
  ASSERT_EQ(sidecars.size(), 1);

  node_.PutInOrigin(sidecars.begin()->first, "an older sidecar");
  node_.PutInOrigin("gone", "old");
  Finish(std::string(1, '\0'), pb::FinishWorkRequest::LATE, 0);
  for (const char* key : {"gone", "cold/kept"}) {
    Finish(key, pb::FinishWorkRequest::LATE, 0, Must(origin_->Head(key)).version);
  }
  Persist();
  EXPECT_EQ(InOrigin(), (Objects{{"cold/kept", "theirs"}}));
  EXPECT_EQ(InOrigin(".pcache/"), sidecars);
}

TEST_F(LateRequests, AFileWithNothingUncommittedClosesAfterItsLeaseHasEnded) {
  node_.Start();
  const auto file = Open("f");
  Must(file->Write(0, AsBytes("synced")));
  Must(file->Sync());
  EndLease();
  Must(file->Flush());
  EXPECT_EQ(Read("f"), "synced");
}

TEST_F(LateRequests, AHandleWhoseLockEndedWithItsLeaseCannotWrite) {
  node_.Start();
  Write("f", "0");
  const auto stale = Open("f");
  Must(client().SetLock(At("f").ino, {.type = client::FileLock::Type::kExclusive, .flock = true},
                        false));
  EndLease();
  MakeDirectory("under a new lease");

  EXPECT_TRUE(FailsWith(stale->Write(0, AsBytes("1")), Code::kLeaseExpired));
  Write("f", "through a new handle");
  Must(client().SetLock(At("f").ino, {.type = client::FileLock::Type::kExclusive, .flock = true},
                        false));
  Must(stale->Write(0, AsBytes("T")));
  EXPECT_EQ(Read("f"), "Through a new handle");
}

}  // namespace
}  // namespace pcache::testing
