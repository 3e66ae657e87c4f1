#include "master/datasets/table.h"

#include "base/slash_path.h"
#include "master/datasets/changes.h"
#include "master/datasets/records.h"
#include "master/datasets/viewer.h"
#include "master/keys.h"
#include "master/persist/held_objects.h"
#include "master/rules/table.h"
#include "rpc/dataset_methods.h"
#include "rpc/shelf_methods.h"

namespace pcache::master {
namespace {

Result<pb::Link> FindLinkRecord(store::Store& store, const pb::FindLinkRequest& request) {
  Transaction txn = PCACHE_TRY(Transaction::Begin(store));
  std::optional<pb::Link> found;
  PCACHE_TRY(
      txn.ForEach(keys::Of(keys::Table::kLink), [&](const store::Record& record) -> Result<bool> {
        auto link = PCACHE_TRY(Parse<pb::Link>(record.key, record.value));
        if (link.path().empty()) link.set_path("/");
        const bool wanted = request.id() != 0 ? link.id() == request.id()
                                              : IsAtOrUnder(request.path(), link.path());
        if (wanted) found = std::move(link);
        return !wanted;
      }));
  if (found) return *std::move(found);
  if (request.id() != 0) return Fail(Code::kStale, "the link has been removed");
  return Fail(Code::kInvalid, "a dataset must lie within one link; see 'pcache link ls'");
}

Result<pb::DatasetReply> GetDataset(const DatasetTable& table, const pb::DatasetRef& ref,
                                    const rpc::Payload& payload) {
  pb::DatasetReply reply = PCACHE_TRY(PCACHE_TRY(DatasetViewer::For(table, payload)).Get(ref));
  if (!ref.reading()) return reply;
  pb::Reading reading;
  reading.set_dataset(ref.name());
  reading.set_number(reply.version().number());
  PCACHE_TRY(NoteReadingOf(*PCACHE_TRY(table.open_link(reply.dataset().link())), reading));
  return reply;
}

void ServeDatasetViews(const DatasetTable& table, rpc::Dispatcher& dispatcher) {
  const auto serve = [&]<typename Request, typename Reply>(
                         rpc::Method<Request, Reply> method,
                         Result<Reply> (DatasetViewer::*look)(const Request&)) {
    dispatcher.HandleForKeys(
        method,
        [table, look](const Request& request, const rpc::Payload& payload) -> Result<Reply> {
          DatasetViewer viewer = PCACHE_TRY(DatasetViewer::For(table, payload));
          return (viewer.*look)(request);
        });
  };
  dispatcher.HandleForKeys(rpc::kGetDataset, std::bind_front(GetDataset, table));
  serve(rpc::kListDatasets, &DatasetViewer::List);
  serve(rpc::kListVersions, &DatasetViewer::ListVersions);
  serve(rpc::kLocateObjects, &DatasetViewer::Locate);
}

Result<pb::Empty> ForgetWithItsRule(const DatasetTable& table,
                                    const pb::ForgetDatasetRequest& request) {
  std::optional<pb::Dataset> forgotten;
  PCACHE_TRY(ChangeDatasets(table.store, [&](Transaction& txn) -> Status {
    forgotten = PCACHE_TRY(txn.Get<pb::Dataset>(DatasetKey(request.name())));
    PCACHE_TRY(ForgetDataset(txn, request));
    if (PCACHE_TRY(txn.Has(DatasetKey(request.name())))) forgotten.reset();
    return {};
  }));
  if (forgotten)
    PCACHE_TRY(DropRuleOfDataset(*PCACHE_TRY(table.open_link(forgotten->link())), request.name()));
  return pb::Empty();
}

void ServeDatasetChanges(const DatasetTable& table, rpc::Dispatcher& dispatcher) {
  store::Store& store = table.store;
  const auto serve = [&]<typename Request>(rpc::Method<Request, pb::Empty> method,
                                           Status (*change)(Transaction&, const Request&)) {
    dispatcher.Handle(method, [&store, change](const Request& request) -> Result<pb::Empty> {
      PCACHE_TRY(ChangeDatasets(store, [&](Transaction& txn) { return change(txn, request); }));
      return pb::Empty();
    });
  };
  serve(rpc::kPublishVersion, PublishVersion);
  serve(rpc::kDropVersions, DropVersions);
  dispatcher.Handle(rpc::kForgetDataset, [table](const pb::ForgetDatasetRequest& request) {
    return ForgetWithItsRule(table, request);
  });
  dispatcher.Handle(rpc::kTagVersion,
                    [&store](const pb::TagVersionRequest& request) -> Result<pb::Dataset> {
                      pb::Dataset tagged;
                      PCACHE_TRY(ChangeDatasets(store, [&](Transaction& txn) -> Status {
                        tagged = PCACHE_TRY(TagVersion(txn, request));
                        return {};
                      }));
                      return tagged;
                    });
}

void ServeHolds(const DatasetTable& table, rpc::Dispatcher& dispatcher) {
  dispatcher.Handle(rpc::kChangeHolds,
                    [table](const pb::ChangeHoldsRequest& request) -> Result<pb::Empty> {
                      // Only a check: the link may have a store of its own.
                      Transaction txn = PCACHE_TRY(Transaction::Begin(table.store));
                      PCACHE_TRY(FenceJob(txn, request.job(), request.lease()));
                      const auto link = PCACHE_TRY(table.open_link(request.link()));
                      PCACHE_TRY(ChangeHolds(*link, request));
                      return pb::Empty();
                    });
  dispatcher.Handle(rpc::kListHolds,
                    [table](const pb::ListHoldsRequest& request) -> Result<pb::ListHoldsReply> {
                      const auto link = PCACHE_TRY(table.open_link(request.link()));
                      return ListHolds(*link, request);
                    });
}

// A batch at a time, each only while the name is still that link's.
Status ForgetWhole(store::Store& store, const std::string& name, LinkId link) {
  for (bool more = true; more;) {
    PCACHE_TRY(ChangeDatasets(store, [&](Transaction& txn) -> Status {
      const auto dataset = PCACHE_TRY(txn.Get<pb::Dataset>(DatasetKey(name)));
      more = dataset && dataset->link() == link;
      if (!more) return {};
      const auto versions =
          PCACHE_TRY(txn.Scan(VersionsPrefix(name), store::kMaxCommitOperations / 2));
      for (const store::Record& version : versions) txn.Delete(version.key);
      if (versions.empty()) txn.Delete(DatasetKey(name));
      return {};
    }));
  }
  return {};
}

}  // namespace

void ServeDatasetTable(const DatasetTable& table, rpc::Dispatcher& dispatcher) {
  ServeDatasetViews(table, dispatcher);
  ServeDatasetChanges(table, dispatcher);
  ServeHolds(table, dispatcher);
  dispatcher.Handle(rpc::kFindLink, [&store = table.store](const pb::FindLinkRequest& request) {
    return FindLinkRecord(store, request);
  });
}

void ServeDatasetTable(Master& master, rpc::Dispatcher& dispatcher) {
  Context& context = master.context();
  // The pointer owns nothing, since the one link lives as long as the table.
  const auto open_link = [&context](LinkId) {
    return std::shared_ptr<Context>(std::shared_ptr<void>(), &context);
  };
  ServeDatasetTable({.store = context.store, .open_link = open_link}, dispatcher);
}

Status ForgetDatasetsOf(store::Store& store, LinkId link) {
  std::vector<std::string> names;
  const auto note = [&](const store::Record& record) -> Result<bool> {
    const auto dataset = PCACHE_TRY(Parse<pb::Dataset>(record.key, record.value));
    if (dataset.link() == link) names.push_back(dataset.name());
    return true;
  };
  PCACHE_TRY(PCACHE_TRY(Transaction::Begin(store)).ForEach(kDatasetPrefix, note));
  for (const std::string& name : names) PCACHE_TRY(ForgetWhole(store, name, link));
  return {};
}

}  // namespace pcache::master
