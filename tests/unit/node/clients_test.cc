#include <thread>

#include "node/scenario.h"

namespace pcache::testing {
namespace {

using Clients = Scenario;
using LockType = client::FileLock::Type;

// A way to the node on which a test can lose answers, or cut a client off as a long pause would.
class UnreliableChannel final : public rpc::Channel {
 public:
  explicit UnreliableChannel(rpc::Channel& inner) : inner_(inner) {}

  Status Invoke(uint32_t method, const rpc::Message& request, rpc::Message& reply,
                rpc::Payload& payload) override {
    if (cut) return Fail(Code::kUnreachable, "cut off");
    PCACHE_TRY(inner_.Invoke(method, request, reply, payload));
    if (!lose_answer_to.compare_exchange_strong(method, 0)) return {};
    return Fail(Code::kUnreachable, "the answer was lost");
  }

  std::atomic<bool> cut = false;
  std::atomic<uint32_t> lose_answer_to = 0;

 private:
  rpc::Channel& inner_;
};

void Race(const std::function<void()>& one, const std::function<void()>& other) {
  const std::jthread thread(one);
  other();
}

TEST_F(Clients, ARepeatedRequestIsAppliedOnce) {
  node_.Start();
  UnreliableChannel channel(node_.dispatcher());
  const auto other = Must(client::Connect(channel, node_.dispatcher(), {}));
  channel.lose_answer_to = rpc::kCreate.id;
  const client::Node made = Must(other->Create(other->root(), "d", Usual(S_IFDIR)));
  EXPECT_EQ(channel.lose_answer_to, 0);
  EXPECT_EQ(made.ref.ino, At("d").ino);

  channel.lose_answer_to = rpc::kRename.id;
  Must(other->Rename(other->root(), "d", other->root(), "e", false));
  EXPECT_EQ(channel.lose_answer_to, 0);
  EXPECT_EQ(made.ref.ino, At("e").ino);
}

TEST_F(Clients, APausedWriterKeepsItsBlobWhileItsLeaseLives) {
  node_.Start();
  node_.StartUpkeep();
  UnreliableChannel channel(node_.dispatcher());
  const auto writer = Must(client::Connect(channel, node_.dispatcher(), {}));
  const auto file = Must(writer->CreateFile(writer->root(), "slow", Usual(S_IFREG))).file;
  channel.cut = true;
  Must(file->Write(0, AsBytes("uncommitted")));

  Write("other", "collected meanwhile");
  Persist();
  EXPECT_GT(Cache().dirty_bytes(), 0);

  channel.cut = false;
  Must(file->Flush());
  EXPECT_EQ(Read("slow"), "uncommitted");
}

TEST_F(Clients, AnEndedLeaseLosesItsLocksAndItsCommitsFail) {
  node_.master_options.lease_ttl = 1s;
  node_.Start();
  node_.StartUpkeep();
  Write("f", "committed");
  Persist();
  UnreliableChannel channel(node_.dispatcher());
  const auto silent = Must(client::Connect(channel, node_.dispatcher(), {}));
  const Ino ino = At("f").ino;
  const auto file = Must(silent->Open(At("f"), client::Access::kReadWrite));
  Must(silent->SetLock(ino, {.type = LockType::kExclusive}, false));
  EXPECT_TRUE(
      FailsWith(client().SetLock(ino, {.type = LockType::kShared}, false), Code::kWouldBlock));
  channel.cut = true;
  Must(file->Write(0, AsBytes("too late")));

  Must(client().SetLock(ino, {.type = LockType::kExclusive}, true));
  EXPECT_TRUE(Eventually([&] { return Cache().dirty_bytes() == 0; }));

  channel.cut = false;
  EXPECT_TRUE(FailsWith(file->Flush(), Code::kLeaseExpired));
  EXPECT_TRUE(FailsWith(file->Write(0, AsBytes("again")), Code::kLeaseExpired));
  EXPECT_EQ(Read("f"), "committed");
  Must(silent->Create(silent->root(), "under a new lease", Usual(S_IFDIR)));
}

TEST_F(Clients, NoUpdateIsLostUnderALock) {
  node_.Start();
  Write("counter", "0");
  const client::NodeRef counter = At("counter");
  const auto count = [&] {
    const auto own = node_.NewClient();
    const auto file = Must(own->Open(counter, client::Access::kReadWrite));
    for (int i = 0; i < 50; ++i) {
      Must(own->SetLock(counter.ino, {.type = LockType::kExclusive, .flock = true}, true));
      Must(file->Write(0, AsBytes(std::to_string(std::stoi(Read(*file)) + 1))));
      Must(own->SetLock(counter.ino, {.flock = true}, false));
    }
  };
  Race(count, count);
  EXPECT_EQ(Read("counter"), "100");
}

TEST_F(Clients, AnOpenWriterBecomesVisibleWithoutClosing) {
  node_.Start();
  const auto log = Open("log");
  const auto other = node_.NewClient();
  const auto follower = Must(other->Open(At("log"), client::Access::kRead));
  Must(log->Write(0, AsBytes("line")));
  EXPECT_EQ(Read("log"), "line");
  EXPECT_TRUE(Eventually([&] { return Read(*follower) == "line"; }));
}

TEST_F(Clients, RemovingADirectoryAndCreatingInItNeverBothSucceed) {
  node_.Start();
  const auto other = node_.NewClient();
  for (int round = 0; round < 100; ++round) {
    const std::string name = std::to_string(round);
    MakeDirectory(name);
    const client::NodeRef directory = At(name);
    bool created = false;
    bool removed = false;
    Race([&] { created = other->Create(directory, "f", Usual(S_IFREG)).has_value(); },
         [&] { removed = client().RemoveDirectory(client().root(), name).has_value(); });
    ASSERT_NE(created, removed);
    ASSERT_EQ(Exists(name + "/f"), created);
  }
}

TEST_F(Clients, TwoRenamesNeverFormACycle) {
  node_.Start();
  const auto other = node_.NewClient();
  for (int round = 0; round < 50; ++round) {
    const std::string a = fmt::format("a{}", round);
    const std::string b = fmt::format("b{}", round);
    for (const std::string& path : {a, a + "/in", b, b + "/in"}) MakeDirectory(path);
    const client::NodeRef in_a = At(a + "/in");
    const client::NodeRef in_b = At(b + "/in");
    bool a_moved = false;
    bool b_moved = false;
    Race([&] { a_moved = other->Rename(other->root(), a, in_b, "a", false).has_value(); },
         [&] { b_moved = client().Rename(client().root(), b, in_a, "b", false).has_value(); });
    ASSERT_NE(a_moved, b_moved);
    ASSERT_TRUE(Exists(a_moved ? b + "/in/a" : a + "/in/b"));
  }
}

}  // namespace
}  // namespace pcache::testing
