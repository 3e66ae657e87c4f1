#pragma once

#include <map>
#include <set>
#include <string>

#include "jobs/datasets/shelf/ledger.h"

namespace pcache::jobs {

// Makes the master's table follow a shelf. For one thread.
class Adopter {
 public:
  // Both must outlive it.
  Adopter(const Shelf& shelf, const Catalog& catalog) : shelf_(shelf), catalog_(catalog) {}

  // Checks a live version's manifest, tells the master where its objects are now, and makes it
  // visible. Doing it again is harmless.
  [[nodiscard]] Result<pb::DatasetVersion> Adopt(const pb::ShelfRecord& record);

  // Forgets the versions that have been removed from the shelf, in the master and in `ledger`.
  [[nodiscard]] Status ForgetRemoved(Ledger& ledger);

 private:
  // What the master must be told of an object, if anything.
  Result<std::optional<pb::HeldObject>> HoldFor(const dataset::Object& object);
  Result<const origin::Object*> FindListed(const std::string& key);

  const Shelf& shelf_;
  const Catalog& catalog_;
  std::set<std::string> listed_prefixes_;
  std::map<std::string, origin::Object> listed_;  // By key.
  std::set<BlobId> held_;
};

// Whether the shelf has a record, even of its removal, for a version that this PCache knows. If
// not, whatever is there is another dataset of the same name.
[[nodiscard]] bool ShareHistory(const Ledger& ledger, const Catalog& catalog);

}  // namespace pcache::jobs
