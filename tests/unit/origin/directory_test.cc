#include <sys/stat.h>

#include <filesystem>

#include "origin/helpers.h"
#include "origin/open.h"

namespace pcache::testing {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::IsEmpty;

class DirectoryOrigin : public ::testing::Test {
 protected:
  [[nodiscard]] std::string At(std::string_view key) const {
    return fmt::format("{}/{}", root_.path(), key);
  }

  TempDir root_;
  TempDir outside_;
  std::shared_ptr<origin::Origin> origin_ = Must(origin::Open({.url = root_.path()}, kMiB));
};

TEST_F(DirectoryOrigin, LinksAreShownAndNeverFollowed) {
  WriteFile(outside_.path() + "/private", "private");
  std::filesystem::create_symlink(outside_.path(), At("out"));
  std::filesystem::create_symlink(outside_.path() + "/private", At("file"));

  EXPECT_EQ(Must(origin_->Head("out")).link_target, outside_.path());
  EXPECT_TRUE(FailsWith(origin_->Head("out/private"), Code::kNotFound));
  EXPECT_THAT(NamesIn(*origin_, "out/"), IsEmpty());
  EXPECT_TRUE(FailsWith(ReadText(*origin_, Must(origin_->Head("file")), {0, 1}), Code::kStale));
  EXPECT_TRUE(FailsWith(origin_->Put(UploadOf("out/new", "x")), Code::kNotDirectory));
  Must(origin_->Delete("out/private", {}));
  Must(origin_->Put(UploadOf("file", "replaces the link")));

  const auto outside = Must(origin::Open({.url = outside_.path()}, kMiB));
  EXPECT_THAT(NamesIn(*outside, ""), ElementsAre("private"));
  EXPECT_EQ(ContentOf(*outside, "private"), "private");
}

TEST_F(DirectoryOrigin, KeysCannotClimbOut) {
  const std::string sibling = std::filesystem::path(outside_.path()).filename();
  for (const std::string& key :
       {"../" + sibling + "/x", outside_.path() + "/x", std::string("a//x")}) {
    EXPECT_TRUE(FailsWith(origin_->Head(key), Code::kInvalid)) << key;
    EXPECT_TRUE(FailsWith(origin_->List({.prefix = key + "/"}), Code::kInvalid)) << key;
    EXPECT_TRUE(FailsWith(origin_->Put(UploadOf(key, "x")), Code::kInvalid)) << key;
    EXPECT_TRUE(FailsWith(origin_->Delete(key, {}), Code::kInvalid)) << key;
  }
  EXPECT_TRUE(std::filesystem::is_empty(outside_.path()));
}

TEST_F(DirectoryOrigin, PipesAreSkipped) {
  ASSERT_EQ(mkfifo(At("pipe").c_str(), 0600), 0);
  EXPECT_THAT(NamesIn(*origin_, ""), IsEmpty());
  EXPECT_TRUE(FailsWith(origin_->Head("pipe"), Code::kNotFound));
}

TEST_F(DirectoryOrigin, AWriteDuringAReadIsNeverDelivered) {
  const origin::Object object = Must(origin_->Put(UploadOf("f", std::string(kMiB, 'a'), {}, "id")));
  const Status read = origin_->Read("f", object.version, {0, kMiB}, [&](ByteView bytes) {
    EXPECT_FALSE(AsText(bytes).contains('b'));
    std::fstream(At("f"), std::ios::in | std::ios::out) << std::string(kMiB, 'b');
    return Status();
  });
  EXPECT_TRUE(FailsWith(read, Code::kStale));
  EXPECT_EQ(Must(origin_->Head("f")).write_id, "") << "the file is no longer what we wrote";
}

TEST_F(DirectoryOrigin, ReplacingKeepsTheModeAndLeavesHoles) {
  WriteFile(At("f"), "old");
  ASSERT_EQ(chmod(At("f").c_str(), 0750), 0);
  const std::string bytes = "head" + std::string(8 * kMiB, '\0');
  Must(origin_->Put(UploadOf("f", bytes)));

  struct stat status{};
  ASSERT_EQ(stat(At("f").c_str(), &status), 0);
  EXPECT_EQ(status.st_mode & ALLPERMS, 0750);
  EXPECT_LT(status.st_blocks * 512, kMiB);
  EXPECT_TRUE(ContentOf(*origin_, "f") == bytes);
}

TEST_F(DirectoryOrigin, AFileReplacesOnlyAnEmptyDirectory) {
  Must(origin_->Put(UploadOf("d/f", "x")));
  EXPECT_TRUE(FailsWith(origin_->Put(UploadOf("d", "file")), Code::kIsDirectory));
  Must(origin_->Delete("d/f", {}));
  Must(origin_->Put(UploadOf("d", "file")));
  EXPECT_THAT(NamesIn(*origin_, ".pcache/staging/"), IsEmpty());
}

TEST_F(DirectoryOrigin, AbandonRemovesOnlyItsOwnStagedFile) {
  origin::Upload upload = UploadOf("f", "x", {}, "ours");
  upload.read = [&](uint64_t, ByteBuffer) -> Status {
    Must(origin_->Abandon("f", "theirs"));
    EXPECT_EQ(NamesIn(*origin_, ".pcache/staging/").size(), 1);
    Must(origin_->Abandon("f", "ours"));
    EXPECT_THAT(NamesIn(*origin_, ".pcache/staging/"), IsEmpty());
    return Fail(Code::kIo, "crashed");
  };
  EXPECT_TRUE(FailsWith(origin_->Put(upload), Code::kIo));
}

TEST_F(DirectoryOrigin, APageCanBeAskedForTwice) {
  for (int i = 0; i < 10; ++i) WriteFile(At(std::to_string(i)), "");
  const std::string token = Must(origin_->List({.limit = 4})).next_token;
  const origin::ListPage once = Must(origin_->List({.token = token}));
  const origin::ListPage again = Must(origin_->List({.token = token}));
  ASSERT_EQ(again.objects.size(), 7);
  EXPECT_EQ(again.objects.front().key, once.objects.front().key);
}

TEST_F(DirectoryOrigin, AMissingRootIsAnOutageAndNotAnEmptyTree) {
  std::filesystem::remove(root_.path());
  EXPECT_THAT(MessageOf(origin_->Check()), HasSubstr("give a directory that exists"));
  EXPECT_TRUE(FailsWith(origin_->Head("f"), Code::kUnavailable));
  EXPECT_TRUE(FailsWith(origin_->List({}), Code::kUnavailable));
  EXPECT_FALSE(origin_->health().reachable);

  std::filesystem::create_directory(root_.path());
  EXPECT_THAT(NamesIn(*origin_, ""), IsEmpty());
  EXPECT_TRUE(origin_->health().reachable);
}

}  // namespace
}  // namespace pcache::testing
