#include <map>
#include <ranges>
#include <set>

#include "fuse/state/change_log.h"
#include "fuse/state/directory_stream.h"
#include "fuse/state/node_table.h"
#include "fuse/state/refusals.h"
#include "support/results.h"

namespace pcache::fuse {
namespace {

using testing::FailsWith;
using testing::Must;

client::Node NodeNamed(Ino ino, std::string name, uint32_t type = S_IFREG) {
  return {.ref = {.ino = ino, .name = std::move(name)}, .attributes = {.mode = type}};
}

class Nodes : public ::testing::Test {
 protected:
  NodeId Enter(NodeId directory, const client::Node& node) {
    return table_.Enter({directory, node.ref.name}, node).id;
  }

  NodeTable table_{NodeNamed(100, "", S_IFDIR), 64 * kKiB};
};

TEST_F(Nodes, HardLinksShareANodeThatLivesUntilEveryReferenceIsForgotten) {
  const NodeId id = Enter(kRootNode, NodeNamed(7, "a"));
  EXPECT_EQ(Enter(kRootNode, NodeNamed(7, "b")), id);
  table_.Detach({kRootNode, "b"}, id);
  EXPECT_EQ(Must(table_.Ref(id)).name, "a");

  EXPECT_FALSE(table_.Forget(id, 1));
  EXPECT_TRUE(table_.Forget(id, 1));
  EXPECT_TRUE(FailsWith(table_.Get(id), Code::kStale));
  EXPECT_TRUE(table_.Children(kRootNode).empty());
  EXPECT_NE(Enter(kRootNode, NodeNamed(7, "a")), id);
}

TEST_F(Nodes, ARenameRepointsTheMovedNodeAndUnnamesTheReplacedOne) {
  const NodeId directory = Enter(kRootNode, NodeNamed(5, "d", S_IFDIR));
  const NodeId moved = Enter(kRootNode, NodeNamed(7, "a"));
  const NodeId replaced = Enter(directory, NodeNamed(8, "b"));
  table_.Move({kRootNode, "a"}, {directory, "b"});

  const client::NodeRef ref = Must(table_.Ref(moved));
  EXPECT_EQ(std::pair(ref.parent, ref.name), std::pair(Ino{5}, std::string("b")));
  EXPECT_TRUE(Must(table_.Get(replaced)).entries.empty());
  table_.Forget(replaced, 1);
  EXPECT_EQ(table_.Find({directory, "b"}), moved);
}

TEST_F(Nodes, AChangeOfTypeGetsAFreshNodeThatForgettingTheOldOneSpares) {
  const NodeId file = Enter(kRootNode, NodeNamed(7, "a"));
  const NodeId directory = Enter(kRootNode, NodeNamed(7, "a", S_IFDIR));
  EXPECT_NE(directory, file);
  table_.Forget(file, 1);
  EXPECT_EQ(table_.Find(Ino{7}), directory);
}

TEST_F(Nodes, OnlyUnusedLeavesAreIdle) {
  const NodeId parent = Enter(kRootNode, NodeNamed(1, "parent", S_IFDIR));
  const NodeId empty = Enter(kRootNode, NodeNamed(2, "empty", S_IFDIR));
  const NodeId idle = Enter(parent, NodeNamed(3, "idle"));
  ASSERT_TRUE(table_.OpenPlain(Enter(parent, NodeNamed(4, "open")), false));
  Enter(parent, NodeNamed(5, "popular"));
  EXPECT_TRUE(table_.PickIdle(9, true).empty());

  Enter(parent, NodeNamed(5, "popular"));
  EXPECT_THAT(table_.PickIdle(9, true), ::testing::UnorderedElementsAre(empty, idle));
  EXPECT_THAT(table_.PickIdle(9, false), ::testing::Not(::testing::Contains(empty)));
}

TEST(ChangeLog, TellsWhatChangedAfterATicket) {
  using Kind = client::Change::Kind;
  const client::NodeRef node{.ino = 7, .parent = 3, .name = "a"};
  ChangeLog log;
  for (const client::Change& change : std::vector<client::Change>{
           {Kind::kNode, 7}, {Kind::kEntry, 3, "a"}, {Kind::kDirectory, 3}, {Kind::kEverything}}) {
    const ChangeLog::Ticket ticket = log.ticket();
    log.NoteReported({Kind::kNode, 8});
    log.NoteReported({Kind::kQueued});
    EXPECT_FALSE(log.ReportedSince(ticket, node));
    log.NoteReported(change);
    EXPECT_TRUE(log.ReportedSince(ticket, node));
    EXPECT_FALSE(log.EditedSince(ticket, 7));
  }
}

TEST(Refusals, ARetryIsTheSameCallerArrivingWhereItsLookupsLed) {
  Refusals refusals;
  refusals.Add({.nodeid = 5, .pid = 1}, 0);
  EXPECT_FALSE(refusals.IsRetry({.nodeid = 5, .pid = 2}));
  refusals.NoteLookup({.pid = 1}, "a", 6, nullptr);
  EXPECT_TRUE(refusals.IsRetry({.nodeid = 6, .pid = 1}));
  refusals.Remove({.nodeid = 6, .pid = 1});
  EXPECT_FALSE(refusals.IsRetry({.nodeid = 6, .pid = 1}));

  refusals.Add({.nodeid = 5, .pid = 1}, 0);
  refusals.NoteLookup({.pid = 1}, "a", 0, nullptr);
  EXPECT_TRUE(refusals.Follows({.pid = 1}, "a"));
  EXPECT_FALSE(refusals.Follows({.pid = 1}, "b"));
  EXPECT_FALSE(refusals.IsRetry({.nodeid = 5, .pid = 1}));
}

class Stream : public ::testing::Test {
 protected:
  static constexpr size_t kPageEntries = 4;

  // The entries from `offset` on, each with the offset that follows it.
  std::map<std::string, uint64_t> ReadFrom(uint64_t offset) {
    const auto fetch = [this](const std::string& after) -> Result<client::DirectoryPage> {
      client::DirectoryPage page;
      auto name = names_.upper_bound(after);
      for (; name != names_.end() && page.nodes.size() < kPageEntries; ++name) {
        page.nodes.push_back(NodeNamed(1, *name));
      }
      page.more = name != names_.end();
      return page;
    };
    std::map<std::string, uint64_t> entries;
    while (true) {
      const DirectoryStream::Run run = Must(stream_.Read(offset, fetch));
      if (run.nodes.empty()) return entries;
      offset = run.offset + 1;
      EXPECT_TRUE(entries.emplace(run.nodes.front().ref.name, offset).second);
    }
  }

  void Fill(int count) {
    for (int i = 0; i < count; ++i) names_.insert(fmt::format("{:03}", i));
  }

  std::set<std::string> names_;
  DirectoryStream stream_;
};

TEST_F(Stream, AnOffsetKeepsItsPlaceWhileNamesComeAndGo) {
  Fill(12);
  const auto offsets = ReadFrom(0);
  ASSERT_EQ(offsets.size(), 12);
  for (const char* name : {"000", "004", "005"}) names_.erase(name);
  names_.insert("001a");

  for (const char* name : {"005", "003", "001", "011", "007"}) {
    const auto rest = ReadFrom(offsets.at(name));
    EXPECT_TRUE(std::ranges::equal(rest | std::views::keys,
                                   std::ranges::subrange(names_.upper_bound(name), names_.end())))
        << name;
  }
}

TEST_F(Stream, TheDistantPastIsFoundByCounting) {
  Fill(400);
  const auto offsets = ReadFrom(0);
  EXPECT_EQ(ReadFrom(offsets.at("005")).begin()->first, "006");
  EXPECT_EQ(ReadFrom(offsets.at("007")).begin()->first, "008");
  EXPECT_TRUE(ReadFrom(uint64_t{1} << 62).empty());
}

}  // namespace
}  // namespace pcache::fuse
