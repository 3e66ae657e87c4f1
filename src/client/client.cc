#include <algorithm>

#include "client/connected_client.h"
#include "client/release.h"
#include "client/residency.h"
#include "rpc/content.h"

namespace pcache::client {
namespace {

// Thirty-two requests of 8 MiB: enough to fill a fast network from a distant origin.
constexpr uint64_t kMaxReadAheadBytes = 256 * kMiB;

// Lets changes gather, so that a busy store does not wake the follower for each.
constexpr Duration kFollowPause = 40ms;
// Lets finished blobs gather, so that writing small files does not double the store's commits.
constexpr Duration kNewsPause = 50ms;

// A cluster may have no worker yet.
uint64_t ReadAheadBytesFor(uint64_t cache_bytes) {
  return cache_bytes == 0 ? kMaxReadAheadBytes : std::min(kMaxReadAheadBytes, cache_bytes / 4);
}

std::optional<Change::Kind> PublicKind(const pb::Change& change) {
  if (change.revision() == 0) return Change::Kind::kEverything;
  switch (change.kind()) {
    case pb::Change::INODE:
      return Change::Kind::kNode;
    case pb::Change::ENTRY:
      return Change::Kind::kEntry;
    case pb::Change::LISTING:
      return Change::Kind::kDirectory;
    case pb::Change::QUEUED:
      return Change::Kind::kQueued;
    default:
      return std::nullopt;
  }
}

pb::OpenLeaseRequest LeaseRequestFor(const Options& options) {
  pb::OpenLeaseRequest request;
  request.set_of_mount(options.of_mount);
  return request;
}

Estate* EstateOf(const Options& options) {
  return options.legacy != nullptr ? &options.legacy->estate() : nullptr;
}

}  // namespace

ConnectedClient::ConnectedClient(rpc::Channel& master, rpc::Channel& worker,
                                 const pb::OpenLeaseReply& opened, const pb::WorkerStatus& cache,
                                 const Options& options)
    : session_(master, LeaseRequestFor(options), opened, cache.id(), EstateOf(options)),
      metadata_(session_, opened.revision(), options.memory_bytes, opened.has_rules()),
      neighbours_(metadata_, worker),
      services_{session_,  metadata_, neighbours_,
                readings_, worker,    ReadAheadBytesFor(cache.capacity_bytes())},
      files_(services_, options.legacy),
      locks_(services_, files_, options.legacy),
      unlinks_(metadata_.Subscribe([this](const pb::Change& change) {
        if (change.kind() != pb::Change::UNLINKED && change.revision() != 0) return;
        files_.NoteUnlinked(change.ino());
        answer_owed_ = true;
      })),
      enlistment_(options.legacy != nullptr
                      ? options.legacy->Enlist([this] { return files_.CommitAll(); })
                      : nullptr),
      renewer_("lease", [this] { return Renew(); }),
      follower_("changes", [this] { return Follow(); }),
      tender_("open-files", [this] {
        files_.Tend();
        locks_.EndUnclaimed();
        return OpenFile::kCommitInterval / 2;
      }) {}

Duration ConnectedClient::Follow() {
  const Status followed = metadata_.Follow(100ms);
  const bool news = session_.has_news() && Now() - news_sent_ >= kNewsPause;
  if (news) news_sent_ = Now();
  if (answer_owed_ || news) renewer_.Wake();
  return followed ? kFollowPause : 250ms;
}

Duration ConnectedClient::Renew() {
  // In this order: every unlink up to `seen` has been noted by the time the held files are listed.
  const bool resuming = session_.resuming();
  const Revision seen = metadata_.applied();
  const bool owed = answer_owed_.exchange(false);
  const std::vector<Ino> held = files_.Held();
  const Status renewed = session_.Renew(seen, held, resuming);
  if (owed && metadata_.applied() != seen) answer_owed_ = true;
  // Space comes back only when the master hears that an unlinked file has been closed.
  return renewed && held.empty() && !resuming ? session_.ttl() / 5
                                              : std::min<Duration>(session_.ttl() / 5, 250ms);
}

Client::Subscription ConnectedClient::Subscribe(std::function<void(const Change&)> listener) {
  return metadata_.Subscribe([listener = std::move(listener)](const pb::Change& change) {
    if (const auto kind = PublicKind(change)) listener({*kind, change.ino(), change.name()});
  });
}

Result<Snapshot> ConnectedClient::Current(const NodeRef& file) {
  PCACHE_TRY(metadata_.CatchUp());
  return metadata_.Get(file);
}

Result<std::vector<Residency>> ConnectedClient::GetResidency(std::span<const NodeRef> files) {
  std::vector<Snapshot> nodes;
  for (const NodeRef& file : files) {
    Result<Snapshot> node = metadata_.Get(file);
    // A file that has just gone has nothing cached, and should not spoil a report on its
    // neighbours.
    nodes.push_back(Is(node, Code::kStale) ? MakeSnapshot({}, 0, 0) : PCACHE_TRY(std::move(node)));
  }
  return MeasureResidency(worker(), nodes);
}

Status ConnectedClient::Warm(const NodeRef& file, ByteRange range, uint32_t replicas) {
  return WarmContent(worker(), PCACHE_TRY(Current(file))->inode.content(), range, replicas);
}

Result<uint64_t> ConnectedClient::Evict(const NodeRef& file) {
  return EvictContent(worker(), PCACHE_TRY(Current(file))->inode.content());
}

Status ConnectedClient::SetPinned(const NodeRef& file, bool pinned, uint32_t replicas) {
  return PinContent(worker(), PCACHE_TRY(Current(file))->inode, pinned, replicas);
}

Result<pb::Content> ConnectedClient::GetContent(const NodeRef& file) {
  return PCACHE_TRY(Current(file))->inode.content();
}

Result<pb::Backlog> ConnectedClient::GetBacklog(const NodeRef& node, const BacklogQuery& query) {
  if (query.hurry && query.barrier == 0) PCACHE_TRY(files_.CommitAll());
  pb::BacklogRequest request;
  *request.mutable_node() = ToWire(node);
  request.set_barrier(query.barrier);
  request.set_hurry(query.hurry);
  request.set_sparse(query.sparse);
  pb::Backlog backlog = PCACHE_TRY(master().Call(rpc::kBacklog, request));
  // Whoever waited for this may evict next, or look at the dirty bytes.
  if (backlog.operations() == 0 && (query.hurry || query.barrier != 0)) {
    if (session_.has_news()) Renew();
    PCACHE_TRY(ReleasePersistedNow(session_, worker()));
  }
  return backlog;
}

Result<Space> ConnectedClient::GetSpace() { return MeasureSpace(worker()); }

LinkClient::ContentReader ConnectedClient::ReadContent(const pb::Content& content) {
  auto reader = std::make_shared<Reader>(worker(), services_.max_ahead_bytes, true);
  return [&content, reader, extents = rpc::ExtentsOf(content)](uint64_t offset,
                                                               ByteBuffer out) -> Status {
    PCACHE_CHECK(offset + out.size() <= content.size());
    const auto plan = reader->Prepare({extents, content, content.size()}, {offset, out.size()});
    PCACHE_TRY(reader->Read(plan, out));
    return {};
  };
}

Result<std::unique_ptr<LinkClient>> Connect(rpc::Channel& master, rpc::Channel& worker,
                                            const Options& options) {
  const pb::WorkerStatus cache = PCACHE_TRY(worker.Call(rpc::kWorkerStatus, {}));
  pb::OpenLeaseRequest request = LeaseRequestFor(options);
  if (options.legacy != nullptr) {
    for (const LeaseId lease : options.legacy->leases()) request.add_inherited(lease);
  }
  const pb::OpenLeaseReply opened = PCACHE_TRY(master.Call(rpc::kOpenLease, request));
  return std::make_unique<ConnectedClient>(master, worker, opened, cache, options);
}

}  // namespace pcache::client
