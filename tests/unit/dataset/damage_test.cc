#include "dataset/models.h"

namespace pcache::dataset {
namespace {

using testing::BodyOfManifest;
using testing::FailsWith;
using testing::Must;
using testing::SampleTree;
using testing::SealManifest;

Status OpenAndCheck(std::string_view bytes) {
  const std::vector<std::byte> exact(AsBytes(bytes).begin(), AsBytes(bytes).end());
  return PCACHE_TRY(Manifest::Open(exact))->CheckAll();
}

TEST(DamagedManifest, IsCorruptWhicheverBitChanged) {
  const std::string good = SampleTree().ToManifest();
  for (size_t bit = 0; bit < 8 * good.size(); ++bit) {
    std::string bad = good;
    bad[bit / 8] ^= 1 << (bit % 8);
    ASSERT_TRUE(FailsWith(OpenAndCheck(bad), Code::kCorrupt)) << "bit " << bit;
  }
}

TEST(DamagedManifest, IsCorruptAtAnyOtherLength) {
  const std::string good = SampleTree().ToManifest();
  for (size_t size = 0; size < good.size(); ++size) {
    ASSERT_TRUE(FailsWith(OpenAndCheck(good.substr(0, size)), Code::kCorrupt)) << size;
  }
  EXPECT_TRUE(FailsWith(OpenAndCheck(good + good), Code::kCorrupt));
}

TEST(DamagedManifest, GivesTheRightAnswerOrNoneAndLosesOnlyWhatIsDamaged) {
  const std::string good = TreeMaker(5).Tree(30, 700).ToManifest();
  const OpenedManifest original(good);
  const size_t body = BodyOfManifest(good).size();
  ASSERT_GT(body, 8 * layout::kPageBytes);
  uint64_t refused = 0;
  uint64_t answered = 0;
  for (size_t page = layout::kPageBytes; page < body; page += layout::kPageBytes) {
    std::string bad = good;
    for (size_t at = page; at < std::min(body, page + layout::kPageBytes); at += 3) bad[at] ^= 1;
    const OpenedManifest damaged(bad);
    const auto expect_right_or_corrupt = [&](const auto& ask) {
      const auto answer = ask(*damaged);
      ++(answer ? answered : refused);
      ASSERT_TRUE(answer ? *answer == Must(ask(*original)) : Is(answer, Code::kCorrupt));
    };
    for (FileIndex index = 0; index < original->file_count(); index += 5) {
      const std::string path = Must(original->PathOf(index));
      expect_right_or_corrupt([&](const Manifest& it) { return it.Locate(index); });
      expect_right_or_corrupt([&](const Manifest& it) { return it.PathOf(index); });
      expect_right_or_corrupt([&](const Manifest& it) { return it.Find(path); });
      expect_right_or_corrupt([&](const Manifest& it) { return it.GetPieceHash(index, 0); });
    }
    EXPECT_TRUE(FailsWith(damaged->CheckAll(), Code::kCorrupt));
  }
  EXPECT_GT(refused, 0);
  EXPECT_GT(answered, refused);
}

TEST(DamagedManifest, KeepsItsNamesAndContentsOrFailsTheFullCheckEvenIfResealed) {
  const auto contents_of = [](const Manifest& manifest) {
    std::map<std::string, std::tuple<uint64_t, uint64_t, std::string>> contents;
    for (FileIndex index = 0; index < manifest.file_count(); ++index) {
      const File file = Must(manifest.GetFile(index));
      const std::string path = Must(manifest.PathOf(index));
      EXPECT_EQ(Must(manifest.Find(path)), (Entry{false, index}));
      contents[path] = {file.location.size, file.location.hash, file.link_target};
    }
    return contents;
  };
  const std::string body = BodyOfManifest(SampleTree().ToManifest());
  const auto expected = contents_of(*OpenedManifest(SampleTree()));
  for (size_t at = 0; at < body.size(); ++at) {
    for (const int change : {0x01, 0x40, 0xff}) {
      std::string bad = body;
      bad[at] ^= change;
      bad = SealManifest(bad);
      const Status checked = OpenAndCheck(bad);
      ASSERT_TRUE(checked ? contents_of(*OpenedManifest(bad)) == expected
                          : Is(checked, Code::kCorrupt))
          << "byte " << at;
    }
  }
}

TEST(DamagedManifest, NeverGivesANameThatLeavesItsDirectory) {
  ModelTree tree;
  tree.directories[""].files["QQ"];
  std::string body = BodyOfManifest(tree.ToManifest());
  body.replace(body.rfind("QQ"), 2, "..");
  const OpenedManifest manifest(SealManifest(body));
  EXPECT_TRUE(FailsWith(manifest->GetFile(0), Code::kCorrupt));
  EXPECT_TRUE(FailsWith(manifest->PathOf(0), Code::kCorrupt));
  EXPECT_TRUE(FailsWith(manifest->List(kTopDirectory, "", 10), Code::kCorrupt));
}

TEST(LaterManifest, IsUnsupported) {
  std::string later = SampleTree().ToManifest();
  later.replace(8, 8, layout::BytesOf(std::array{2U, ~2U}));
  EXPECT_TRUE(FailsWith(OpenAndCheck(later), Code::kUnsupported));
}

}  // namespace
}  // namespace pcache::dataset
