#include "client/metadata_cache.h"

#include <gtest/gtest.h>

#include "base/bytes.h"

namespace pcache::client {
namespace {

constexpr Ino kDirectoryIno = 2;

Snapshot NodeAt(Ino ino, Revision revision, Duration valid = 1h) {
  pb::Inode inode;
  inode.set_ino(ino);
  inode.add_names()->set_parent(kDirectoryIno);
  return MakeSnapshot(inode, revision, valid.count());
}

pb::Change ChangeAt(Revision revision, pb::Change::Kind kind, Ino ino,
                    const std::string& name = {}) {
  pb::Change change;
  change.set_revision(revision);
  change.set_kind(kind);
  change.set_ino(ino);
  change.set_name(name);
  return change;
}

TEST(MetadataCache, IgnoresAReplyThatAChangeOvertook) {
  MetadataCache cache(kMiB);
  cache.Outdate(ChangeAt(6, pb::Change::ENTRY, kDirectoryIno, "a"));
  cache.Remember(kDirectoryIno, "a", NodeAt(10, 5));
  EXPECT_EQ(cache.FindName(kDirectoryIno, "a"), nullptr);
  cache.Remember(kDirectoryIno, "a", NodeAt(10, 6));
  EXPECT_NE(cache.FindName(kDirectoryIno, "a"), nullptr);
}

TEST(MetadataCache, KeepsTheNewerOfTwoRepliesWhicheverCameLast) {
  MetadataCache cache(kMiB);
  cache.Remember(NodeAt(10, 6));
  cache.Remember(NodeAt(10, 5));
  EXPECT_EQ(cache.FindNode(10)->revision, 6);
}

TEST(MetadataCache, ANewListingOutdatesItsNamesAndNodes) {
  MetadataCache cache(kMiB);
  cache.Remember(kDirectoryIno, "a", NodeAt(10, 5));
  cache.Outdate(ChangeAt(6, pb::Change::LISTING, kDirectoryIno + 1));
  EXPECT_NE(cache.FindNode(10), nullptr);
  cache.Outdate(ChangeAt(7, pb::Change::LISTING, kDirectoryIno));
  EXPECT_EQ(cache.FindNode(10), nullptr);
  EXPECT_EQ(cache.FindName(kDirectoryIno, "a"), nullptr);
}

TEST(MetadataCache, ForgetsWhatHasExpired) {
  MetadataCache cache(kMiB);
  cache.Remember(NodeAt(10, 5, 0s));
  EXPECT_EQ(cache.FindNode(10), nullptr);
}

TEST(MetadataCache, KeepsTheRecentlyUsedWithinItsBudget) {
  MetadataCache cache(64 * kKiB);
  cache.Remember(NodeAt(10, 5));
  for (Ino ino = 11; ino < 1000; ++ino) {
    cache.Remember(NodeAt(ino, 5));
    ASSERT_NE(cache.FindNode(10), nullptr);
  }
  EXPECT_EQ(cache.FindNode(11), nullptr);
}

}  // namespace
}  // namespace pcache::client
