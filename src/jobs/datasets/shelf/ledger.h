#pragma once

#include <map>
#include <optional>
#include <span>

#include "jobs/datasets/shelf/layout.h"

// The master's side of a shelf: what this PCache knows of the dataset, and changing that under the
// job's fence.
namespace pcache::jobs {

struct Ledger {
  std::optional<pb::Dataset> dataset;  // It may outlast its versions until they have been swept.
  std::map<uint64_t, pb::DatasetVersion> versions;  // By number.
};

// Fails with kDenied if the job is a key's, and that key does not reach the dataset.
[[nodiscard]] Result<Ledger> ReadLedger(const Site& site, const std::string& name);

// The path of a link is "/" on one node.
[[nodiscard]] Result<pb::Link> LinkHolding(const Site& site, std::string_view path);
[[nodiscard]] Result<Shelf> ShelfOf(const Site& site, const pb::Dataset& dataset);
// The shelf for `name` in `link`, at the job's --packs URL or else the one it has had. Fails if
// this PCache has a dataset of that name somewhere else.
[[nodiscard]] Result<Shelf> ChooseShelf(const Site& site, const pb::Link& link,
                                        const std::string& name, const Ledger& ledger);

// Fails with kConflict unless this runner still has the job.
[[nodiscard]] Status CheckStillRunning(const Site& site);

// Makes a version that is on the shelf visible, and returns it with its source in the namespace.
// `scope` starts at the link's root. No number up to `last_number` will be given out again.
[[nodiscard]] Result<pb::DatasetVersion> EnterVersion(const Shelf& shelf,
                                                      pb::DatasetVersion version,
                                                      std::string_view scope, uint64_t last_number);
[[nodiscard]] Status StrikeVersions(const Shelf& shelf, std::span<const uint64_t> numbers);

[[nodiscard]] Status HoldObjects(const Shelf& shelf, std::span<const pb::HeldObject> holds);
// Lets go of the dataset's held objects for which `unneeded` is true.
[[nodiscard]] Status ReleaseObjects(const Shelf& shelf,
                                    const std::function<bool(const pb::Blob&)>& unneeded);

// A request with the job's fence and the dataset's name.
template <typename Request>
[[nodiscard]] Request FencedRequest(const Shelf& shelf) {
  Request request;
  request.set_job(shelf.site().job.id());
  request.set_lease(shelf.site().job.runner());
  request.set_name(shelf.name());
  return request;
}

}  // namespace pcache::jobs
