// Real members and routers on fake views: for what needs maps that differ, or a hand on the wires.

#include <future>

#include "base/hash.h"
#include "client/router/read_router.h"
#include "client/router/router.h"
#include "cluster/stripes.h"
#include "peers/fake_view.h"
#include "rpc/grant.h"
#include "worker/cluster/member.h"
#include "worker/rig.h"

namespace pcache::testing {
namespace {

constexpr std::string_view kClusterSecret = "a secret for these tests";

struct Members : ::testing::Test {
  static constexpr size_t kCount = 4;
  struct Node {
    explicit Node(Wires& wires) : view(wires) {}

    FakeView view;
    std::unique_ptr<rpc::Dispatcher> calls;
    std::unique_ptr<worker::Worker> worker;
  };

  Members() {
    SetLogLevel(LogLevel::kError);
    options.cache_bytes = 64 * kMiB;
    options.upkeep_interval = 10ms;
    view.Show(MapOf(kCount));
    for (WorkerId id = 1; id <= kCount; ++id) {
      nodes.try_emplace(id, wires).first->second.view.Show(MapOf(kCount));
      Boot(id);
    }
  }
  // A wire does not wait for its calls as a server does, so they must be over first.
  ~Members() override {
    origin->Hold(std::nullopt);
    for (Wire& wire : wires) wire.cut = true;
    EXPECT_TRUE(Eventually([&] { return std::ranges::all_of(wires, &Wire::idle); }));
  }

  void Boot(WorkerId id) {
    Node& node = nodes.at(id);
    wires[id].server = nullptr;
    EXPECT_TRUE(Eventually([&] { return wires[id].idle(); }));
    node.worker.reset();
    node.calls = std::make_unique<rpc::Dispatcher>();
    options.cache_directories = {fmt::format("{}/{}", directory.path(), id)};
    node.worker = Must(worker::StartMember(
        options, {id, 1, std::string(kClusterSecret)}, node.view, [this](LinkId) { return origin; },
        *node.calls));
    wires[id].server = node.calls.get();
  }

  pb::Blob Object(const std::string& key, size_t size) {
    pb::Blob blob;
    blob.set_id(BlobId::OfObject(1, key, "v1").bytes());
    blob.set_size(size);
    blob.set_key(key);
    blob.set_version("v1");
    origin->Store(key, RandomBytes(size, Hash64(key)));
    return blob;
  }
  static BlobId IdOf(const pb::Blob& blob) { return BlobId::FromBytes(blob.id()); }
  WorkerId Ranked(const pb::Blob& blob, size_t place, uint32_t stripe = 0) {
    return view.map()->Rank(IdOf(blob), stripe, kCount).at(place);
  }

  static Result<std::string> Read(rpc::Channel& from, const pb::Blob& blob, ByteRange range,
                                  pb::Reach reach = pb::ANYWHERE, std::string_view key = {}) {
    pb::ReadBlobRequest request;
    *request.mutable_blob() = blob;
    request.set_offset(range.offset);
    request.set_reach(reach);
    request.set_new_use(range.offset == 0);
    std::string bytes(range.length, '\0');
    rpc::Payload payload{.reply = AsBuffer(bytes), .access_key = key};
    PCACHE_TRY(from.Call(rpc::kReadBlob, request, payload));
    return bytes;
  }
  static bool Reads(rpc::Channel& from, const pb::Blob& blob, std::string_view expected,
                    uint64_t step = kMiB) {
    return std::ranges::all_of(cluster::CutAt(step, {0, expected.size()}), [&](ByteRange part) {
      return Must(Read(from, blob, part)) == expected.substr(part.offset, part.length);
    });
  }
  bool ReadsRight(rpc::Channel& from, const pb::Blob& blob, uint64_t step = kMiB) {
    return Reads(from, blob, origin->Contents(blob.key()), step);
  }
  static pb::FetchBlobsRequest FetchOf(worker::Purpose purpose, const pb::Blob& blob) {
    pb::FetchBlobsRequest request;
    request.set_purpose(purpose);
    *request.add_ranges()->mutable_blob() = blob;
    request.mutable_ranges(0)->set_length(blob.size());
    return request;
  }
  static uint64_t Cached(rpc::Channel& on, const pb::Blob& blob) {
    pb::StatBlobsRequest request;
    request.add_ranges()->set_id(blob.id());
    request.mutable_ranges(0)->set_length(blob.size());
    return Must(on.Call(rpc::kStatBlobs, request)).states(0).cached_bytes();
  }
  pb::WorkerStatus Report(WorkerId id) { return Must(wires[id].Call(rpc::kWorkerStatus, {})); }
  std::pair<pb::Loan, UniqueFd> Borrow(WorkerId from, const pb::Blob& blob,
                                       std::string_view key = {}) {
    pb::BorrowBlobRequest request;
    request.set_id(blob.id());
    request.set_size(blob.size());
    request.set_grant(blob.grant());
    rpc::Payload payload{.access_key = key};
    pb::Loan loan = Must(wires[from].Call(rpc::kBorrowBlob, request, payload));
    return {std::move(loan), std::move(payload.descriptor)};
  }
  // Through a router, so that it has a head and a piece of each stripe elsewhere.
  pb::Blob Write(WorkerId head, std::string_view bytes) {
    const auto router = client::NewRouter(view, head, 64 * kMiB);
    pb::Blob blob;
    blob.set_id(WrittenBlob(MakeLease(1, 77), 1, head).bytes());
    pb::AppendBlobRequest append;
    append.set_id(blob.id());
    append.set_lease(WriterOf(IdOf(blob)));
    for (const ByteRange part : cluster::CutAt(kMiB, {0, bytes.size()})) {
      append.set_offset(part.offset);
      rpc::Payload payload{.request = AsBytes(bytes.substr(part.offset, part.length))};
      Must(router->Call(rpc::kAppendBlob, append, payload));
    }
    pb::FlushBlobsRequest flush;
    flush.add_ids(blob.id());
    flush.add_ranges()->set_id(blob.id());
    flush.mutable_ranges(0)->set_length(bytes.size());
    EXPECT_FALSE(Must(router->Call(rpc::kFlushBlobs, flush)).short_of_copies());
    return blob;
  }

  TempDir directory;
  std::shared_ptr<worker::ScriptedOrigin> origin = std::make_shared<worker::ScriptedOrigin>();
  worker::Options options;
  Wires wires;
  FakeView view{wires};
  std::map<WorkerId, Node> nodes;
};

TEST_F(Members, MapsThatDisagreeMakeNoDeadlock) {
  // Each thinks that the next owns everything.
  for (auto& [id, node] : nodes) {
    pb::ClusterMap map = MapOf(kCount);
    map.mutable_workers(static_cast<int>(id % kCount))->set_capacity_bytes(kTiB * kMiB);
    node.view.Show(map);
    wires[id].stalled = true;
  }
  const pb::Blob blob = Object("model", 3 * kMiB);
  std::vector<std::future<bool>> readers;
  for (auto& [id, node] : nodes) {
    readers.push_back(std::async([&, &calls = *node.calls] { return ReadsRight(calls, blob); }));
    EXPECT_TRUE(Eventually([&] { return wires[(id % kCount) + 1].calls > 0; }));
  }
  for (Wire& wire : wires) wire.stalled = false;
  for (std::future<bool>& reader : readers) EXPECT_TRUE(reader.get());
}

TEST_F(Members, AWorkerThatIsNotYetOnEveryMapCostsNoSecondFetch) {
  const pb::Blob blob = Object("model", kMiB);
  pb::ClusterMap old = MapOf(kCount);
  old.mutable_workers(static_cast<int>(Ranked(blob, 0) - 1))->set_up(false);
  nodes.at(Ranked(blob, 2)).view.Show(old);
  EXPECT_TRUE(ReadsRight(wires[Ranked(blob, 2)], blob));
  EXPECT_EQ(Report(Ranked(blob, 0)).fetched_bytes(), blob.size());
  EXPECT_EQ(origin->bytes, blob.size());
}

TEST_F(Members, EachOwnerFetchesJustItsStripes) {
  const pb::Blob blob = Object("model", (3 * kStripeBytes) + 12'345);
  EXPECT_TRUE(ReadsRight(wires[1], blob, (5 * kMiB) + 1));
  std::map<WorkerId, uint64_t> shares;
  for (const ByteRange part : cluster::CutAt(kStripeBytes, {0, blob.size()})) {
    shares[Ranked(blob, 0, StripeOf(part.offset))] += part.length;
  }
  for (WorkerId id = 1; id <= kCount; ++id) EXPECT_EQ(Report(id).fetched_bytes(), shares[id]);
  EXPECT_EQ(Report(1).peer_bytes(), blob.size() - shares[1]);
}

TEST_F(Members, FewReadsHoldMemoryWhileTheOriginStalls) {
  options.memory_bytes = 16 * kMiB;
  const pb::Blob blob = Object("model", kStripeBytes);
  const WorkerId owner = Ranked(blob, 0);
  Boot(owner);
  origin->Hold("model");
  const auto router = client::NewRouter(view, 0, 0);
  auto reader = std::async([&] { return ReadsRight(*router, blob, kStripeBytes); });
  // Two of the eight slices wait as they are, and the others ask again for one byte.
  EXPECT_TRUE(Eventually([&] { return wires[owner].calls >= 8 + 6; }));
  origin->Hold(std::nullopt);
  EXPECT_TRUE(reader.get());
  EXPECT_EQ(origin->bytes, blob.size());
}

TEST_F(Members, SpareCopiesGoFirstEvenAfterARestart) {
  options.cache_bytes = 16 * kMiB;
  Boot(1);
  std::vector<pb::Blob> own;
  std::vector<pb::Blob> others;
  for (int i = 0; own.size() < 10 || others.size() < 24; ++i) {
    const pb::Blob blob = Object(fmt::format("shard-{}", i), kMiB);
    (Ranked(blob, 0) == 1 ? own : others).push_back(blob);
  }
  own.resize(10);
  others.resize(24);
  for (const pb::Blob& blob : others) ASSERT_TRUE(ReadsRight(wires[1], blob));
  Boot(1);
  for (const pb::Blob& blob : own) ASSERT_TRUE(ReadsRight(wires[1], blob));
  for (int epoch = 0; epoch < 4; ++epoch) {
    for (const pb::Blob& blob : others) ASSERT_TRUE(ReadsRight(wires[1], blob));
    for (const pb::Blob& blob : own) ASSERT_TRUE(ReadsRight(wires[1], blob));
  }
  EXPECT_EQ(origin->bytes, 34 * kMiB);
}

TEST_F(Members, APinHoldsEachStripeOnceHoweverManyReadIt) {
  const pb::Blob blob = Object("model", 4 * kStripeBytes);
  const auto router = client::NewRouter(view, 0, 0);
  pb::PinBlobsRequest pin;
  pin.set_owner(7);
  pin.add_ids(blob.id());
  pin.set_size(blob.size());
  Must(router->Call(rpc::kPinBlobs, pin));
  Must(router->Call(rpc::kFetchBlobs, FetchOf(pb::FetchBlobsRequest::WARM, blob)));
  const auto pinned_bytes = [&] {
    uint64_t sum = 0;
    for (WorkerId id = 1; id <= kCount; ++id) sum += Report(id).pinned_bytes();
    return sum;
  };
  for (WorkerId id = 1; id <= kCount; ++id) EXPECT_TRUE(ReadsRight(wires[id], blob));
  EXPECT_EQ(pinned_bytes(), blob.size());
  pin.clear_ids();
  Must(router->Call(rpc::kPinBlobs, pin));
  EXPECT_EQ(pinned_bytes(), 0);
}

TEST_F(Members, OnlyAReplicaThatNobodyElseWantsIsShed) {
  options.replica_linger = 500ms;
  const pb::Blob blob = Object("model", 2 * kMiB);
  const WorkerId idle = Ranked(blob, 1);
  const WorkerId warmed = Ranked(blob, 2);
  const WorkerId reading = Ranked(blob, 3);
  for (const WorkerId id : {warmed, reading, idle}) {
    Boot(id);
    Must(Read(wires[id], blob, {0, blob.size()}, pb::UPSTREAM));
    if (id == warmed)
      Must(wires[id].Call(rpc::kFetchBlobs, FetchOf(pb::FetchBlobsRequest::WARM, blob)));
    if (id == reading) Must(Read(wires[id], blob, {0, 1}));
  }
  EXPECT_TRUE(Eventually([&] { return Cached(wires[idle], blob) == 0; }));
  for (const WorkerId id : {Ranked(blob, 0), warmed, reading}) {
    EXPECT_EQ(Cached(wires[id], blob), blob.size());
    EXPECT_EQ(Report(id).extra_replicas(), 0);
  }
}

TEST_F(Members, WrittenBytesAreReadFromPiecesWhenTheHeadIsGone) {
  const std::string bytes = RandomBytes((2 * kStripeBytes) + 999, 3);
  pb::Blob blob = Write(1, bytes);
  wires[1].cut = true;
  const auto router = client::NewRouter(view, 0, 0);
  EXPECT_TRUE(Reads(*router, blob, bytes, 3 * kMiB));
  EXPECT_TRUE(Reads(wires[2], blob, bytes, 3 * kMiB));
  blob.set_size(bytes.size());
  EXPECT_EQ(Cached(*router, blob), bytes.size());

  pb::ReleaseBlobsRequest release;
  release.add_dead(blob.id());
  Must(router->Call(rpc::kReleaseBlobs, release));
  for (WorkerId id = 2; id <= kCount; ++id) EXPECT_EQ(Report(id).blobs(), 0);
}

TEST_F(Members, ANodeKeepsAFreshCheckpointThatItReads) {
  const std::string bytes = RandomBytes(kStripeBytes + (2 * kMiB) + 5, 4);
  pb::Blob blob = Write(1, bytes);
  blob.set_size(kStripeBytes + 7);  // As far as it had been committed.
  EXPECT_TRUE(Reads(wires[2], blob, std::string_view(bytes).substr(0, blob.size())));
  blob.set_size(bytes.size());
  Must(wires[2].Call(rpc::kFetchBlobs, FetchOf(pb::FetchBlobsRequest::READ_AHEAD, blob)));
  EXPECT_TRUE(Reads(wires[2], blob, bytes));
  EXPECT_TRUE(Reads(wires[2], blob, bytes));
  for (const WorkerId other : {1, 3, 4}) wires[other].cut = true;
  EXPECT_TRUE(Reads(wires[2], blob, bytes));
  EXPECT_TRUE(Borrow(2, blob).second);
}

TEST_F(Members, OnlyAnOpenDescriptorKeepsALoan) {
  const pb::Blob blob = Object("model", 2 * kMiB);
  ASSERT_TRUE(ReadsRight(wires[1], blob));
  auto kept = Borrow(1, blob);
  Borrow(1, blob);
  EXPECT_TRUE(Eventually([&] { return Report(1).loans() == 1; }));
  Borrow(1, blob);
  EXPECT_TRUE(Eventually([&] { return Report(1).loans() == 1; }));
  kept.second.Reset();
  EXPECT_TRUE(Eventually([&] { return Report(1).loans() == 0; }));
}

TEST_F(Members, ALentFileOutlastsARestartAndEviction) {
  options.cache_bytes = 16 * kMiB;
  Boot(1);
  const pb::Blob blob = Object("model", 6 * kMiB);
  ASSERT_TRUE(ReadsRight(wires[1], blob));
  const auto [loan, descriptor] = Borrow(1, blob);
  Boot(1);
  for (int i = 0; Cached(wires[1], blob) > 0; ++i) {
    ASSERT_LT(i, 32);
    const pb::Blob other = Object(fmt::format("other-{}", i), 2 * kMiB);
    Must(wires[1].Call(rpc::kFetchBlobs, FetchOf(pb::FetchBlobsRequest::WARM, other)));
  }
  std::string seen(blob.size(), '\0');
  ASSERT_EQ(::pread(descriptor.get(), seen.data(), seen.size(), 0), std::ssize(seen));
  EXPECT_TRUE(seen == origin->Contents("model"));
}

TEST_F(Members, AKeyCannotReturnAnothersLoan) {
  pb::Content content;
  *content.mutable_base() = Object("model", 2 * kMiB);
  rpc::Grants(kClusterSecret, "A", SystemClock().NowNs()).Issue(content);
  ASSERT_TRUE(ReadsRight(wires[1], content.base()));
  const auto [loan, descriptor] = Borrow(1, content.base(), "A");
  rpc::Payload other{.access_key = "B"};
  EXPECT_TRUE(FailsWith(wires[1].Call(rpc::kReturnBlob, loan, other), Code::kDenied));
  EXPECT_EQ(Report(1).loans(), 1);
  rpc::Payload same{.access_key = "A"};
  Must(wires[1].Call(rpc::kReturnBlob, loan, same));
  EXPECT_EQ(Report(1).loans(), 0);
}

TEST_F(Members, AClientLeavesItsWorkerAndComesBack) {
  const auto router = client::NewRouter(view, 1, 16 * kMiB);
  const pb::Blob first = Object("first", 3 * kStripeBytes);
  wires[1].cut = true;
  Must(router->Call(rpc::kFetchBlobs, FetchOf(pb::FetchBlobsRequest::READ_AHEAD, first)));
  EXPECT_TRUE(ReadsRight(*router, first, 300'000));
  EXPECT_EQ(origin->bytes, first.size());
  wires[1].cut = false;
  EXPECT_TRUE(ReadsRight(*router, first));
  EXPECT_EQ(Cached(wires[1], first), first.size());
}

TEST_F(Members, WithNoWorkerAStatusSucceedsAndAReadFailsClearly) {
  view.Show(MapOf(0));
  const pb::WorkerStatus status = Must(client::NewRouter(view, 9, 0)->Call(rpc::kWorkerStatus, {}));
  EXPECT_EQ(status.id(), 9);
  EXPECT_EQ(status.capacity_bytes(), 0);

  rpc::Dispatcher router;
  client::WriteRouter writes(view, 0, kMiB, router);
  client::ResidencyRouter residency(view, router);
  const client::ReadRouter reads(view, 0, 0, writes, residency, router, /*patience=*/100ms);
  const Result<std::string> read = Read(router, Object("model", 10), {0, 10});
  ASSERT_TRUE(FailsWith(read, Code::kUnreachable));
  EXPECT_THAT(read.error().message, ::testing::HasSubstr("no worker is up"));
}

}  // namespace
}  // namespace pcache::testing
