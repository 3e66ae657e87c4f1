#include "store/etcd/mirror.h"

#include <algorithm>

#include "base/cancel.h"
#include "base/hash.h"
#include "base/log.h"
#include "base/text.h"

namespace pcache::store::etcd {
namespace {

// etcd counts all the keys that remain for each page, so pages grow while their values are small.
constexpr uint64_t kFirstPageKeys = 32;
constexpr uint64_t kMostPageKeys = 8192;
constexpr uint64_t kWantedPageBytes = 4 * kMiB;
constexpr Duration kExtraTimeForAPage = 10s;

constexpr Duration kLongestWatchSilence = 30s;

}  // namespace

Mirror::Mirror(Client& client, const Layout& layout, RocksTable& table)
    : client_(client), layout_(layout), table_(table) {}

Status Mirror::Start() {
  pb::RangeRequest request;
  request.set_key(layout_.head());
  pb::RangeReply reply = PCACHE_TRY(client_.Range(request));
  if (reply.records().empty()) {
    PCACHE_TRY(client_.Txn(layout_.Creation(Random64())));
    reply = PCACHE_TRY(client_.Range(request));
  }
  if (reply.records().empty()) return Break("the store is gone");
  created_ = reply.records(0).create_revision();
  cluster_id_ = reply.header().cluster_id();

  Status loaded = Load();
  while (Is(loaded, Code::kStale)) loaded = Load();  // A compaction overtook it.
  PCACHE_TRY(std::move(loaded));
  thread_.emplace("etcd-follow", [this] { return Step(); });
  return {};
}

Result<Revision> Mirror::FetchRevision() { return PCACHE_TRY(ReadNewestHead()).head.revision; }

Status Mirror::CatchUp(Revision revision) {
  std::unique_lock lock(mutex_);
  // Doubles, since silence may also be one huge reply on its way.
  for (Duration silence = client_.attempt(); reached_ < revision;) {
    PCACHE_TRY(intact_);
    const uint64_t before = progress_;
    Status waited =
        WaitUntil(progressed_, lock, Now() + silence, [&] { return progress_ != before; });
    if (Is(waited, Code::kInterrupted)) return waited;
    if (waited || !watching_) continue;
    client_.Abandon(*watching_, "its watch has stalled");
    silence = std::min(2 * silence, kLongestWatchSilence);
  }
  return {};
}

void Mirror::AwaitBriefly(Revision revision) {
  std::unique_lock lock(mutex_);
  progressed_.wait_for(lock, 2ms, [&] { return reached_ >= revision; });
}

std::unexpected<Error> Mirror::Lagging() {
  const std::scoped_lock lock(mutex_);
  return Fail(Code::kUnreachable, "this server's copy of etcd is still catching up{}{}",
              trouble_.empty() ? "" : ": ", trouble_);
}

Status Mirror::CheckIntact() {
  const std::scoped_lock lock(mutex_);
  return intact_;
}

void Mirror::LookFor(uint64_t nonce) {
  const std::scoped_lock lock(mutex_);
  wanted_nonce_ = nonce;
  sighting_ = 0;
}

std::optional<Revision> Mirror::Sighting() {
  const std::scoped_lock lock(mutex_);
  return sighting_;
}

// `at` is 0 for now.
Result<Mirror::Position> Mirror::ReadHead(Revision at) {
  pb::RangeRequest request;
  request.set_key(layout_.head());
  request.set_revision(at);
  const pb::RangeReply reply = PCACHE_TRY(client_.Range(request));
  if (reply.header().cluster_id() != cluster_id_) return Break("another etcd cluster answered");
  if (reply.records().empty() || reply.records(0).create_revision() != created_) {
    return Break("the store is gone");
  }
  const pb::KeyValue& record = reply.records(0);
  return Position{{record.mod_revision(), created_, PCACHE_TRY(ParseHead(record)).nonce()},
                  reply.header().revision()};
}

Result<Mirror::Position> Mirror::ReadNewestHead() {
  std::unique_lock lock(mutex_);
  PCACHE_TRY(intact_);
  // A linearizable read cannot miss what was seen before it began.
  const Head known = newest_;
  lock.unlock();
  const Position now = PCACHE_TRY(ReadHead(0));
  if (now.head.revision <= known.revision && now.head != known) {
    return Break(fmt::format("revision {} is gone", known.revision));
  }
  lock.lock();
  if (now.head.revision > newest_.revision) newest_ = now.head;
  return now;
}

// Carrying on would hand out revisions a second time, and every cache above trusts them.
std::unexpected<Error> Mirror::Break(std::string_view evidence) {
  const std::scoped_lock lock(mutex_);
  if (intact_) {
    intact_ = Fail(Code::kCorrupt,
                   "etcd was replaced, emptied or restored from a backup ({}); if that was meant, "
                   "restart every PCache server and mount",
                   evidence);
    LogError("{}", intact_.error().message);
    ++progress_;
    progressed_.notify_all();
  }
  return std::unexpected(intact_.error());
}

Duration Mirror::Step() {
  const Status ended = loaded_ ? Follow() : Load();
  const std::scoped_lock lock(mutex_);
  watching_.reset();
  if (!intact_) return 1h;
  if (ended || Is(ended, Code::kInterrupted)) return 0s;
  if (Is(ended, Code::kStale)) {
    LogInfo("etcd has compacted changes that this server missed, so it loads its copy again");
    loaded_ = false;
    return 0s;
  }
  const bool news = std::exchange(trouble_, ended.error().message) != ended.error().message;
  if (Is(ended, Code::kUnreachable)) return 20ms;
  if (news) LogWarning("follow etcd: {}", trouble_);
  return 1s;
}

Status Mirror::Load() {
  const Position target = PCACHE_TRY(ReadNewestHead());
  PCACHE_TRY(table_.BeginRefill());
  pb::RangeRequest request;
  request.set_key(layout_.begin());
  request.set_range_end(layout_.end());
  request.set_revision(target.etcd_revision);
  request.set_limit(kFirstPageKeys);
  Revision revision = target.head.revision;
  for (;;) {
    if (Cancelled()) return Fail(Code::kInterrupted, "interrupted");
    pb::RangeReply page = PCACHE_TRY(client_.Range(request, kExtraTimeForAPage));
    const uint64_t record_bytes = 1 + (page.ByteSizeLong() / request.limit());
    std::vector<Record> records;
    for (pb::KeyValue& record : *page.mutable_records()) {
      std::optional<std::string> key = layout_.KeyOf(record.key());
      if (!key) continue;
      revision = std::max(revision, record.mod_revision());
      records.push_back(
          {*std::move(key), std::move(*record.mutable_value()), record.mod_revision()});
    }
    PCACHE_TRY(table_.Refill(records));
    if (!page.more() || page.records().empty()) break;
    request.set_key(page.records().rbegin()->key() + '\0');
    request.set_limit(std::clamp<uint64_t>(kWantedPageBytes / record_bytes, 1,
                                           std::min(2 * request.limit(), kMostPageKeys)));
  }
  table_.FinishRefill(revision);
  position_ = target;
  loaded_ = true;
  const std::scoped_lock lock(mutex_);
  if (sighting_ == Revision{0}) sighting_.reset();
  Publish(target.head);
  return {};
}

// Fails with kStale if etcd's history no longer reaches back to the table.
Status Mirror::Follow() {
  const Position now = PCACHE_TRY(ReadNewestHead());
  if (now.head == position_.head) {
    position_ = now;
  } else if (PCACHE_TRY(ReadHead(position_.etcd_revision)).head != position_.head) {
    return Break(fmt::format("revision {} has changed", position_.head.revision));
  }

  pb::WatchRequest request;
  request.mutable_create()->set_key(layout_.begin());
  request.mutable_create()->set_range_end(layout_.end());
  request.mutable_create()->set_start_revision(position_.etcd_revision + 1);
  const Client::Turn turn = client_.turn();
  {
    const std::scoped_lock lock(mutex_);
    watching_ = turn;
    ++progress_;
    progressed_.notify_all();
  }
  return client_.Watch(turn, request, [this](pb::WatchReply& reply) { return Receive(reply); });
}

Status Mirror::Receive(pb::WatchReply& reply) {
  if (reply.compact_revision() != 0) return Fail(Code::kStale, "the watch fell behind");
  if (reply.canceled()) {
    return Fail(Code::kIo, "etcd ended the watch: {}", Printable(reply.cancel_reason()));
  }
  if (reply.header().cluster_id() != cluster_id_) return Break("another etcd cluster answered");
  // A reply holds whole revisions.
  std::vector<pb::Event*> events;
  for (pb::Event& event : *reply.mutable_events()) {
    if (!events.empty() &&
        events.back()->record().mod_revision() != event.record().mod_revision()) {
      PCACHE_TRY(ApplyRevision(std::exchange(events, {})));
    }
    events.push_back(&event);
  }
  return events.empty() ? Status() : ApplyRevision(events);
}

Status Mirror::ApplyRevision(const std::vector<pb::Event*>& events) {
  const Revision revision = events.front()->record().mod_revision();
  if (revision <= position_.etcd_revision) return {};

  Head head = position_.head;
  std::vector<Commit::Mutation> mutations;
  std::vector<std::string> deleted;
  for (pb::Event* event : events) {
    pb::KeyValue& record = *event->mutable_record();
    if (record.key() == layout_.head()) {
      if (event->deleted()) return Break("the store was deleted");
      const pb::Head written = PCACHE_TRY(ParseHead(record));
      head = {revision, created_, written.nonce()};
      // etcd reports no deletion of an absent key, nor any at a revision that it has compacted at.
      deleted.insert(deleted.end(), written.deleted().begin(), written.deleted().end());
    } else if (std::optional<std::string> key = layout_.KeyOf(record.key())) {
      if (event->deleted()) {
        deleted.push_back(*std::move(key));
      } else {
        mutations.push_back({*std::move(key), std::move(*record.mutable_value())});
      }
    }
  }
  std::ranges::sort(deleted);
  deleted.erase(std::ranges::unique(deleted).begin(), deleted.end());
  for (std::string& key : deleted) mutations.push_back({std::move(key), std::nullopt});
  PCACHE_TRY(table_.Write(mutations, revision));

  position_ = {head, revision};
  const std::scoped_lock lock(mutex_);
  Publish(head);
  return {};
}

// Needs mutex_.
void Mirror::Publish(const Head& head) {
  reached_ = head.revision;
  if (head.revision > newest_.revision) newest_ = head;
  if (head.nonce == wanted_nonce_) sighting_ = head.revision;
  trouble_.clear();
  ++progress_;
  progressed_.notify_all();
}

}  // namespace pcache::store::etcd
