#include "jobs/datasets/shelf/ledger.h"

#include <algorithm>

#include "base/slash_path.h"
#include "rpc/dataset_methods.h"
#include "rpc/job_methods.h"
#include "rpc/shelf_methods.h"

namespace pcache::jobs {
namespace {

// Well inside one commit, at two conditions each.
constexpr size_t kLedgerBatch = 50;

template <typename T, typename Send>
Status InLedgerBatches(std::span<const T> items, const Send& send) {
  for (size_t done = 0; done < items.size(); done += kLedgerBatch) {
    PCACHE_TRY(send(items.subspan(done, std::min(kLedgerBatch, items.size() - done))));
  }
  return {};
}

}  // namespace

Result<Ledger> ReadLedger(const Site& site, const std::string& name) {
  Ledger ledger;
  pb::ListVersionsRequest request;
  request.set_name(name);
  for (bool more = true; more;) {
    auto listed = site.master.Call(rpc::kListVersions, request);
    if (Is(listed, Code::kNotFound)) return Ledger();
    const pb::ListVersionsReply page = PCACHE_TRY(std::move(listed));
    ledger.dataset = page.dataset();
    for (const pb::DatasetVersion& version : page.versions()) {
      ledger.versions[version.number()] = version;
      request.set_after(version.number());
    }
    more = page.more();
  }
  const std::string& reach = site.job.scope();
  if (reach.empty() || IsAtOrUnder(ledger.dataset->scope(), reach)) return ledger;
  return Fail(Code::kDenied, "the name {} belongs to a dataset that this key does not reach", name);
}

Result<pb::Link> LinkHolding(const Site& site, std::string_view path) {
  pb::FindLinkRequest request;
  request.set_path(std::string(path));
  return site.master.Call(rpc::kFindLink, request);
}

Result<Shelf> ShelfOf(const Site& site, const pb::Dataset& dataset) {
  pb::FindLinkRequest request;
  request.set_id(dataset.link());
  return Shelf::Open(site, PCACHE_TRY(site.master.Call(rpc::kFindLink, request)), dataset.name(),
                     dataset.packs_url());
}

Result<Shelf> ChooseShelf(const Site& site, const pb::Link& link, const std::string& name,
                          const Ledger& ledger) {
  const std::string& asked = site.job.dataset().packs_url();
  if (!ledger.dataset) return Shelf::Open(site, link, name, asked);
  const pb::Dataset& dataset = *ledger.dataset;
  if (dataset.link() != link.id()) {
    return Fail(Code::kExists, "{} is a dataset of {}, in another link; choose another name", name,
                dataset.scope());
  }
  if (!asked.empty() && asked != dataset.packs_url()) {
    return Fail(Code::kExists,
                "{} is stored {}, and its versions stay together; leave out --packs, or choose "
                "another name",
                name,
                dataset.packs_url().empty() ? "in its link's origin" : "at " + dataset.packs_url());
  }
  return Shelf::Open(site, link, name, dataset.packs_url());
}

Status CheckStillRunning(const Site& site) {
  pb::JobRef ref;
  ref.set_id(site.job.id());
  const pb::Job job = PCACHE_TRY(site.master.Call(rpc::kGetJob, ref));
  if (job.state() == pb::Job::RUNNING && job.runner() == site.job.runner()) return {};
  return Fail(Code::kConflict, "job {} has ended or has another runner", job.id());
}

Result<pb::DatasetVersion> EnterVersion(const Shelf& shelf, pb::DatasetVersion version,
                                        std::string_view scope, uint64_t last_number) {
  const std::string& root = shelf.link().path();
  version.set_source(ChildPath(root, PathBelow(version.source(), "/")));
  pb::PublishVersionRequest request;
  request.set_job(shelf.site().job.id());
  request.set_lease(shelf.site().job.runner());
  *request.mutable_version() = version;
  pb::Dataset& dataset = *request.mutable_dataset();
  dataset.set_name(shelf.name());
  dataset.set_link(shelf.link().id());
  dataset.set_scope(ChildPath(root, PathBelow(scope, "/")));
  dataset.set_packs_url(shelf.packs_url());
  dataset.set_last_number(last_number);
  dataset.add_key_prefixes(shelf.data_prefix());
  PCACHE_TRY(shelf.site().master.Call(rpc::kPublishVersion, request));
  return version;
}

Status StrikeVersions(const Shelf& shelf, std::span<const uint64_t> numbers) {
  return InLedgerBatches(numbers, [&](std::span<const uint64_t> batch) {
    auto request = FencedRequest<pb::DropVersionsRequest>(shelf);
    request.mutable_numbers()->Add(batch.begin(), batch.end());
    return shelf.site().master.Call(rpc::kDropVersions, request);
  });
}

Status HoldObjects(const Shelf& shelf, std::span<const pb::HeldObject> holds) {
  return InLedgerBatches(holds, [&](std::span<const pb::HeldObject> batch) {
    auto request = FencedRequest<pb::ChangeHoldsRequest>(shelf);
    request.set_link(shelf.link().id());
    request.mutable_hold()->Add(batch.begin(), batch.end());
    return shelf.site().master.Call(rpc::kChangeHolds, request);
  });
}

Status ReleaseObjects(const Shelf& shelf, const std::function<bool(const pb::Blob&)>& unneeded) {
  const auto release = [&](std::span<const pb::Blob> batch) {
    auto request = FencedRequest<pb::ChangeHoldsRequest>(shelf);
    request.set_link(shelf.link().id());
    request.mutable_release()->Add(batch.begin(), batch.end());
    return shelf.site().master.Call(rpc::kChangeHolds, request);
  };
  pb::ListHoldsRequest list;
  list.set_name(shelf.name());
  list.set_link(shelf.link().id());
  do {
    const pb::ListHoldsReply page = PCACHE_TRY(shelf.site().master.Call(rpc::kListHolds, list));
    std::vector<pb::Blob> objects;
    std::ranges::copy_if(page.objects(), std::back_inserter(objects), unneeded);
    PCACHE_TRY(InLedgerBatches<pb::Blob>(objects, release));
    list.set_after(page.next());
  } while (!list.after().empty());
  return {};
}

}  // namespace pcache::jobs
