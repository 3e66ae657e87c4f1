#pragma once

#include "master/listing/survey.h"
#include "master/tree.h"

namespace pcache::master {

// Publishes a survey, whole, as the directory's listing, and retires the rows that it makes
// needless.
//
// `before` is the namespace as it was before the first LIST was sent. Only a row that was already
// persisted then can retire: the survey may have missed anything later, such as a delete.
// Does nothing if the directory has been listed, moved or removed since.
[[nodiscard]] Status Fold(Tree& before, const pb::Inode& directory, Survey& survey,
                          int64_t surveyed_ns);

// Gives a directory an empty listing.
void PutEmptyListing(Transaction& txn, Ino directory, int64_t listed_ns);

// Deletes the pages of the listings that the current one has replaced.
[[nodiscard]] Status RemoveOldPages(store::Store& store, Ino directory);

}  // namespace pcache::master
