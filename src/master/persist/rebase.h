#pragma once

#include "master/tree.h"

namespace pcache::master {

// A file that is one blob from end to end keeps that blob's id, and so stays warm.
[[nodiscard]] BlobId IdForUpload(const pb::Content& uploaded);

// The object `stored` now has exactly the bytes of `uploaded`, an earlier or present content of the
// file. Makes it the file's base, and the bytes that it has clean.
void Rebase(pb::Inode& file, const pb::Content& uploaded, const pb::Blob& stored);

// If the file's base is at `key` and another of its names is already stored, points it there.
[[nodiscard]] Result<bool> RepointToOtherName(Tree& tree, pb::Inode& file, const std::string& key);

// The object `from` is now also at `key`: points the file there. False if it did not use `from`.
bool Repoint(pb::Inode& file, const pb::Blob& from, const std::string& key,
             const std::string& version);

[[nodiscard]] inline bool IsSameObject(const pb::Blob& a, const pb::Blob& b) {
  return a.key() == b.key() && a.version() == b.version();
}

}  // namespace pcache::master
