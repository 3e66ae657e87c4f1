#include <map>
#include <set>

#include "base/cancel.h"
#include "base/size_text.h"
#include "base/written_blob.h"
#include "cli/cluster_report.h"
#include "cli/commands/commands.h"
#include "cli/output.h"
#include "cli/session.h"
#include "cli/units.h"
#include "cluster/link_channel.h"
#include "rpc/care_methods.h"
#include "rpc/upkeep_methods.h"
#include "rpc/worker_methods.h"

namespace pcache::cli {
namespace {

// A worker lets go of a blob by itself, well within this long of its last use.
constexpr Duration kReleasePatience = 15s;
constexpr uint32_t kBlobsJudgedAtOnce = 4096;

using BlobSizes = std::map<std::string, uint64_t>;

// Of the worker's dirty blobs in the link, those that no file needs.
Result<BlobSizes> FindUnneededBlobs(rpc::Channel& worker, rpc::Channel& master,
                                    const pb::Link& link) {
  BlobSizes unneeded;
  pb::ListDirtyRequest list;
  list.set_limit(kBlobsJudgedAtOnce);
  while (true) {
    const pb::ListDirtyReply dirty = PCACHE_TRY(worker.Call(rpc::kListDirty, list));
    if (dirty.items().empty()) return unneeded;
    list.set_after(dirty.items().rbegin()->id());
    pb::JudgeBlobsRequest judge;
    for (const auto& item : dirty.items()) {
      const BlobId whole = WholeOf(BlobId::FromBytes(item.id()));
      if (LinkNumberOf(WriterOf(whole)) != link.number()) continue;
      auto& judged = *judge.add_items();
      judged.set_id(whole.bytes());
      judged.set_lease(link.number() != 0 ? WriterOf(whole) : item.lease());
    }
    const auto released = PCACHE_TRY(master.Call(rpc::kJudgeBlobs, judge)).released();
    const std::set<std::string> wholes(released.begin(), released.end());
    for (const auto& item : dirty.items()) {
      if (wholes.contains(WholeOf(BlobId::FromBytes(item.id())).bytes()))
        unneeded[item.id()] = item.length();
    }
  }
}

Status CheckWorker(rpc::Channel& worker, const std::string& name, rpc::Channel& master,
                   const pb::Link& link, bool repair, pb::CheckReply& reply) {
  BlobSizes leaked = PCACHE_TRY(FindUnneededBlobs(worker, master, link));
  for (const Instant deadline = Now() + kReleasePatience; !leaked.empty() && Now() < deadline;) {
    PCACHE_TRY(SleepFor(250ms));
    const BlobSizes still = PCACHE_TRY(FindUnneededBlobs(worker, master, link));
    std::erase_if(leaked, [&](const auto& blob) { return !still.contains(blob.first); });
  }
  if (leaked.empty()) return {};
  pb::ReleaseBlobsRequest release;
  for (const auto& [id, length] : leaked) {
    release.add_clean(id);
    reply.set_leaked_bytes(reply.leaked_bytes() + length);
  }
  const bool repaired = repair && worker.Call(rpc::kReleaseBlobs, release);
  pb::CheckReply::Fault& fault = *reply.add_faults();
  fault.set_detail(
      fmt::format("{} holds {} that no file needs", name, Count(leaked.size(), "written blob")));
  fault.set_repairable(true);
  fault.set_repaired(repaired);
  reply.set_fault_count(reply.fault_count() + 1);
  reply.set_repaired_count(reply.repaired_count() + (repaired ? 1 : 0));
  return {};
}

Result<pb::CheckReply> CheckOneLink(const Session& session, const pb::Link& link, bool repair) {
  cluster::LinkChannel master(session.master(), link.id());
  pb::CheckRequest request;
  request.set_repair(repair);
  pb::CheckReply reply = PCACHE_TRY(master.Call(rpc::kCheckLink, request));
  // While the records are wrong, they cannot say what is needed.
  if (reply.fault_count() > reply.repaired_count()) return reply;
  if (!session.is_cluster()) {
    PCACHE_TRY(CheckWorker(session.daemon(), "the cache", master, link, repair, reply));
    return reply;
  }
  const auto map = session.view().map();
  for (const pb::Worker& worker : map->message().workers()) {
    if (!worker.up()) continue;
    PCACHE_TRY(CheckWorker(session.view().worker(worker.id()), "worker " + NameOf(worker), master,
                           link, repair, reply));
  }
  return reply;
}

std::string_view RemedyOf(const pb::CheckReply::Fault& fault) {
  if (fault.repaired()) return "repaired";
  return fault.repairable() ? "--repair mends it" : "needs a backup, or removing by hand";
}

Status RunMetaCheck(const Arguments& arguments) {
  const auto session = PCACHE_TRY(Session::Open(arguments, {}));
  const bool json = arguments.IsOn("json");
  Json faults = Json::Array();
  uint64_t records = 0;
  uint64_t found = 0;
  uint64_t repaired = 0;
  uint64_t leaked_bytes = 0;
  for (const pb::Link& link : PCACHE_TRY(LinksOf(*session))) {
    const std::string path = link.path().empty() ? "/" : link.path();
    const auto reply = CheckOneLink(*session, link, arguments.IsOn("repair"));
    if (!reply) return Wrap(reply.error(), "cannot check the link " + path);
    records += reply->records();
    found += reply->fault_count();
    repaired += reply->repaired_count();
    leaked_bytes += reply->leaked_bytes();
    for (const pb::CheckReply::Fault& fault : reply->faults()) {
      faults.Append(Json::Object()
                        .Set("link", path)
                        .Set("detail", fault.detail())
                        .Set("repairable", fault.repairable())
                        .Set("repaired", fault.repaired()));
      if (!json) Print("link {}: {} ({})", path, fault.detail(), RemedyOf(fault));
    }
  }
  if (json) {
    PrintLine(Json::Object()
                  .Set("records", records)
                  .Set("found", found)
                  .Set("repaired", repaired)
                  .Set("leaked_bytes", leaked_bytes)
                  .Set("faults", faults)
                  .Render());
  } else if (found == 0) {
    Print("Checked {}: nothing is wrong, and no space is leaked", Count(records, "record"));
  } else {
    Print("Checked {}: {}, {} repaired; {} leaked", Count(records, "record"), Count(found, "fault"),
          repaired, FormatSize(leaked_bytes));
  }
  return found == repaired ? Status() : Reported();
}

}  // namespace

Command MetaCheckCommand() {
  return {.name = "meta check",
          .summary = "Check the metadata for faults and leaked space, while it is in use",
          .flags = {{.name = "repair", .help = "Mend what can be mended"}, kJsonFlag, kClusterFlag},
          .run = RunMetaCheck};
}

}  // namespace pcache::cli
