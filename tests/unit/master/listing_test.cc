#include <gtest/gtest.h>

#include <algorithm>
#include <random>

#include "base/text.h"
#include "master/listing/survey.h"
#include "master/master.h"
#include "support/results.h"
#include "support/scratch.h"

namespace pcache::master {
namespace {

using testing::FailsWith;
using testing::Must;

// As costly as an entry gets: written through PCache, so with a random inode number and blob id.
Listed WrittenFile(int index, std::mt19937_64& random) {
  const auto mtime_ns =
      static_cast<int64_t>(1'700'000'000'000'000'000 + (index * 90'000L) + (random() % 50'000));
  return {.name = fmt::format("n01440764_{:08}.JPEG", index),
          .type = S_IFREG,
          .size = random() % 200'000,
          .version = Hex(testing::RandomBytes(16, random())),
          .mtime_ns = mtime_ns,
          .ctime_ns = mtime_ns,
          .ino = random() >> 1,
          .blob = {random(), random()}};
}

TEST(ListingPage, HoldsAThousandWrittenFilesInSixtyBytesEach) {
  std::mt19937_64 random(1);
  std::vector<Listed> entries;
  PageWriter writer;
  while (!writer.full())
    writer.Add(entries.emplace_back(WrittenFile(static_cast<int>(entries.size()), random)));
  const std::string stored = writer.Finish();
  EXPECT_LE(stored.size(), 60 * entries.size());

  const auto page = Must(Page::Decode(stored));
  ASSERT_EQ(page->count(), 1000);
  for (int i = 0; i < page->count(); ++i) {
    ASSERT_EQ(page->At(i), entries[i]);
    ASSERT_EQ(page->LowerBound(entries[i].name), i);
  }
}

TEST(ListingPage, DamageIsNeverReadAsOtherEntries) {
  std::mt19937_64 random(2);
  PageWriter writer;
  const Listed entry = WrittenFile(0, random);
  writer.Add(entry);
  const std::string stored = writer.Finish();
  for (size_t at = 0; at < stored.size(); ++at) {
    std::string damaged = stored;
    damaged[at] = static_cast<char>(damaged[at] ^ 0x10);
    if (const auto page = Page::Decode(damaged)) {
      EXPECT_EQ((*page)->At(0), entry);
    }
    EXPECT_FALSE(Page::Decode(stored.substr(0, at)));
  }
  EXPECT_TRUE(FailsWith(Page::Decode('\x02' + stored.substr(1)), Code::kUnsupported));
}

class SurveyTest : public ::testing::Test {
 protected:
  SurveyTest() {
    directory_.set_ino(7);
    directory_.set_source("d/");
  }

  std::vector<std::string> Names(SidecarItems sidecar = {}) {
    survey_.Finish(std::move(sidecar));
    std::vector<std::string> names;
    while (const auto listed = Must(survey_.Next())) {
      names.push_back(listed->name + (listed->type == S_IFDIR ? "/" : ""));
    }
    return names;
  }

  const pb::Link link_ = DefaultLink("s3://bucket");
  pb::Inode directory_;
  Survey survey_{link_, directory_};
};

TEST_F(SurveyTest, SortsPagesThatComeInAnyOrder) {
  std::vector<std::string> names;
  names.reserve(500);
  for (int i = 0; i < 500; ++i) names.push_back(fmt::format("{:03}", i));
  std::vector<std::string> shuffled = names;
  std::ranges::shuffle(shuffled, std::mt19937_64(3));
  for (size_t first = 0; first < shuffled.size(); first += 50) {
    origin::ListPage page;
    for (size_t i = first; i < first + 50; ++i) page.objects.push_back({.key = "d/" + shuffled[i]});
    survey_.Add(page);
  }
  EXPECT_EQ(Names(), names);
}

TEST_F(SurveyTest, HidesAndReportsKeysThatCannotBePaths) {
  survey_.Add({.objects = {{.key = "d/"},
                           {.key = "d/ok"},
                           {.key = "d/" + std::string(300, 'x')},
                           {.key = "d/both", .size = 1}},
               .prefixes = {"d//", "d/./", "d/../"}});
  survey_.Add({.prefixes = {"d/both/"}});
  EXPECT_EQ(Names(), (std::vector<std::string>{"both/", "ok"}));
  EXPECT_EQ(survey_.hidden().size(), 5);
}

TEST_F(SurveyTest, ASidecarAddsLinksButNeverFiles) {
  SidecarItems sidecar;
  for (const auto& [name, mode] : {std::pair("gone", S_IFREG), {"link", S_IFLNK}}) {
    sidecar[name].set_name(name);
    sidecar[name].mutable_traits()->set_mode(mode | 0600);
  }
  survey_.Add({.objects = {{.key = "d/a"}, {.key = "d/z"}}});
  EXPECT_EQ(Names(sidecar), (std::vector<std::string>{"a", "link", "z"}));
}

}  // namespace
}  // namespace pcache::master
