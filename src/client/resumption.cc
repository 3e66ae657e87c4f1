#include "client/resumption.h"

#include <algorithm>

#include "base/log.h"
#include "base/periodic.h"
#include "base/written_blob.h"
#include "client/blob_writer.h"
#include "client/changes.h"
#include "rpc/master_methods.h"
#include "rpc/worker_methods.h"

namespace pcache::client {
namespace {

// The earlier process may have had some of the bytes only in its memory.
Status HoldInherited(const Services& services, const Changes& changes) {
  const std::vector<Extent> extents = changes.extents.All();
  pb::FlushBlobsRequest flush;
  AddToFlush(flush, services.session, extents, {});
  if (flush.ids().empty()) return {};
  PCACHE_TRY(services.worker.Call(rpc::kFlushBlobs, flush));
  if (services.session.in_cluster()) return {};

  pb::StatBlobsRequest stat;
  for (const Extent& extent : extents) {
    if (!extent.blob) continue;
    pb::StatBlobsRequest::Range& range = *stat.add_ranges();
    range.set_id(extent.blob.bytes());
    range.set_offset(extent.blob_offset);
    range.set_length(extent.length);
  }
  const pb::StatBlobsReply found = PCACHE_TRY(services.worker.Call(rpc::kStatBlobs, stat));
  const auto is_whole = [](const auto& state, const auto& range) {
    return state.cached_bytes() == range.length();
  };
  if (std::ranges::equal(found.states(), stat.ranges(), is_whole)) return {};
  return Fail(Code::kIo, "the cache lacks some of them");
}

Status CommitInherited(const Services& services, const Legacy::Writer& writer) {
  Session& session = services.session;
  const pb::WriterNote& note = writer.note;
  if (note.lease() != session.lease()) return Fail(Code::kLeaseExpired, "its lease has ended");
  const Changes changes = ChangesOf(writer.changes);
  pb::CommitWritesRequest request;
  *request.mutable_node() = note.node();
  request.set_base(note.base());
  request.set_writing_since(note.writing_since());
  changes.AddTo(request);
  // It may take effect and be sent again, so it keeps one id, whose slot is never given back.
  pb::WriterNote sending = note;
  if (!note.has_caller()) {
    PCACHE_TRY(HoldInherited(services, changes));
    *sending.mutable_caller() = session.Reserve(note.lease());
    Estate::Note(session.estate(), Estate::Kind::kWriter).Write(sending);  // Lasts until Settle.
  }
  *request.mutable_caller() = sending.caller();
  const auto committed = session.SendReserved(rpc::kCommitWrites, request);
  if (!committed) session.Fence(sending.caller().slot());
  PCACHE_TRY(committed);
  return {};
}

}  // namespace

std::unordered_map<Ino, Inheritance> Resume(const Services& services, const Legacy& legacy) {
  const auto is_ours = [&](LeaseId lease) {
    return LinkNumberOf(lease) == services.session.link().number();
  };
  std::unordered_map<Ino, Inheritance> files;
  for (const pb::LockNote& lock : legacy.locks()) {
    if (is_ours(lock.lease())) files[lock.ino()].locked_under = lock.lease();
  }
  for (const Legacy::Writer& writer : legacy.writers()) {
    if (writer.note.has_caller()) services.session.SkipSlot(writer.note.caller().slot());
  }
  // A worker that does not answer is waited for longer than a lease lasts.
  const Periodic renewer("lease", [&session = services.session] {
    std::ignore = session.Renew(0, {}, /*resuming=*/true);
    return session.ttl() / 5;
  });
  for (const Legacy::Writer& writer : legacy.writers()) {
    const pb::WriterNote& note = writer.note;
    if (!is_ours(note.lease())) continue;
    Inheritance& file = files[note.node().ino()];
    file.writing_since = note.writing_since();
    if (note.lost()) file.loss = Error{Code::kIo, "earlier writes were lost"};
    if (writer.changes.empty()) continue;
    if (const Status committed = CommitInherited(services, writer); !committed) {
      LogError("writes to '{}' were lost with the last daemon: {}", note.node().name(),
               committed.error().message);
      file.loss = Error{Code::kIo, "earlier writes were lost with the last daemon"};
    }
  }
  std::ignore = services.metadata.CatchUp();  // Whoever needs the master next says why.
  return files;
}

}  // namespace pcache::client
