#include "client/resumption.h"

#include <algorithm>

#include "base/log.h"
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
  if (!note.has_caller()) {
    PCACHE_TRY(HoldInherited(services, changes));
    PCACHE_TRY(session.Send(rpc::kCommitWrites, request, note.lease()));
    return {};
  }
  // It may have taken effect already, so it goes under the same id.
  *request.mutable_caller() = note.caller();
  const auto committed = session.SendReserved(rpc::kCommitWrites, request);
  if (!committed) session.Fence(note.caller().slot());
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
  // Those that have an id go first, before a new request can take its slot.
  for (const bool with_id : {true, false}) {
    for (const Legacy::Writer& writer : legacy.writers()) {
      const pb::WriterNote& note = writer.note;
      if (!is_ours(note.lease()) || note.has_caller() != with_id) continue;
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
  }
  std::ignore = services.metadata.CatchUp();  // Whoever needs the master next says why.
  return files;
}

}  // namespace pcache::client
