#include "client/write_through.h"

#include "base/cancel.h"
#include "base/trace.h"
#include "client/snapshot.h"

namespace pcache::client {
namespace {

constexpr Duration kFailingUploadPatience = 30s;

}  // namespace

Result<bool> AwaitPersisted(Session& session, const NodeRef& node, bool is_directory,
                            const std::function<bool()>& safe_otherwise) {
  pb::BacklogRequest request;
  *request.mutable_node() = ToWire(node);
  request.set_bytes_only(true);
  // A file's commit has hurried it already, and should not hurry its neighbours.
  request.set_hurry(is_directory);
  const InHop hop(Hop::kOrigin);
  Instant last_healthy = Now();
  Instant last_asked = Now();
  for (Duration pause = 1ms;; pause = std::min<Duration>(pause + (pause / 4), 50ms)) {
    const pb::Backlog backlog = PCACHE_TRY(session.master().Call(rpc::kBacklog, request));
    request.set_barrier(backlog.barrier());
    if (backlog.operations() == 0 && backlog.withheld() == 0) return backlog.cache_only() == 0;
    if (backlog.failing() == 0) last_healthy = Now();
    if (backlog.withheld() > 0 || Now() - last_healthy > kFailingUploadPatience) {
      return Fail(Code::kIo, "{} is held here, but has not reached the origin: {}",
                  backlog.items(0).path(), backlog.items(0).error());
    }
    if (safe_otherwise && Now() - last_asked >= 1s) {
      if (safe_otherwise()) return true;
      last_asked = Now();
    }
    PCACHE_TRY(SleepFor(pause));
  }
}

Status AwaitSafe(Session& session, const NodeRef& file, bool short_of_copies,
                 const std::function<bool()>& has_its_copies) {
  const auto safe_otherwise = [&] { return !session.write_through() && has_its_copies(); };
  if (PCACHE_TRY(AwaitPersisted(session, file, false, safe_otherwise)) || !short_of_copies) {
    return {};
  }
  return Fail(Code::kIo,
              "too few workers took copies of '{}', and it is cache-only; start another worker, "
              "or lower the link's --copies",
              file.name);
}

}  // namespace pcache::client
