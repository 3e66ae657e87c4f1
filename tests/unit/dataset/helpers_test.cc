#include <fcntl.h>

#include <fstream>

#include "base/hash.h"
#include "dataset/diff.h"
#include "dataset/external_sorter.h"
#include "dataset/models.h"
#include "dataset/resolve.h"
#include "dataset/xxh3/variants.h"
#include "support/scratch.h"

namespace pcache::dataset {
namespace {

using testing::FailsWith;
using testing::Must;

TEST(Pieces, HashAsLibxxhashDoesOnEveryVectorUnit) {
  const std::string bytes = testing::RandomBytes(kMiB + 1, 1);
  for (const size_t size : {0UL, 1UL, 240UL, 241UL, 1024UL, 5000UL, kMiB}) {
    const std::string_view piece = std::string_view(bytes).substr(1, size);
    std::vector<uint64_t> hashes = {HashOfPiece(AsBytes(piece)),
                                    xxh3::Baseline(piece.data(), size)};
#if defined(__x86_64__)
    if (__builtin_cpu_supports("avx2")) hashes.push_back(xxh3::Avx2(piece.data(), size));
#endif
    EXPECT_THAT(hashes, ::testing::Each(Hash64(piece)));
  }
  EXPECT_EQ(HashOfFile({}), Hash64(""));
}

TEST(Pieces, AreCopiedAndHashedAtAnySizeAndAlignment) {
  const std::string bytes = testing::RandomBytes(20'000, 3);
  std::vector<std::function<uint64_t(ByteView, std::byte*)>> copiers = {CopyPiece, StreamPiece};
#if defined(__x86_64__)
  if (__builtin_cpu_supports("avx2")) {
    copiers.emplace_back([](ByteView from, std::byte* to) {
      return xxh3::StreamAvx2(from.data(), to, from.size());
    });
  }
#endif
  for (const auto& copy : copiers) {
    for (const size_t size : {0, 1, 63, 240, 241, 4095, 4096, 4159, 4160, 8192, 19'000}) {
      for (size_t shift = 0; shift < 64; ++shift) {
        const std::string piece = bytes.substr(shift, size);
        std::string out(size + 128, '.');
        ASSERT_EQ(copy(AsBytes(bytes).subspan(shift, size), AsBuffer(out).data() + shift),
                  Hash64(piece));
        ASSERT_EQ(out, std::string(shift, '.') + piece + std::string(128 - shift, '.'));
      }
    }
  }
}

TEST(Pieces, AreCheckedAgainstTheManifest) {
  std::string bytes = testing::RandomBytes((2 * kMiB) + 7, 2);
  PieceHasher hasher;
  for (const ByteRange part :
       {ByteRange{0, 5}, {5, kMiB - 5}, {kMiB, kMiB + 3}, {(2 * kMiB) + 3, 4}}) {
    hasher.Add(AsBytes(bytes).subspan(part.offset, part.length));
  }
  const std::vector<uint64_t> pieces = hasher.Finish();
  EXPECT_TRUE(hasher.Finish().empty());
  const Location large{0, 0, bytes.size(), HashOfFile(pieces)};
  const Location small{0, 0, 10, Hash64(bytes.substr(0, 10))};
  ModelTree tree;
  tree.objects = {{.size = bytes.size()}};
  tree.directories["d"].files = {{"large", {.location = large, .pieces = pieces}},
                                 {"small", {.location = small}}};
  const OpenedManifest manifest(tree);
  const auto check = [&](ByteRange range) {
    return CheckPieces(*manifest, 0, large, range.offset,
                       AsBytes(bytes).subspan(range.offset, range.length));
  };

  EXPECT_EQ(WholePieces({kMiB + 1, kMiB}, bytes.size()), (ByteRange{kMiB, kMiB + 7}));
  Must(check({0, bytes.size()}));
  Must(check({kMiB, kMiB + 7}));
  Must(CheckPieces(*manifest, 1, small, 0, AsBytes(bytes).first(10)));
  EXPECT_TRUE(FailsWith(check({1, kMiB - 1}), Code::kInvalid));
  EXPECT_TRUE(FailsWith(check({0, 10}), Code::kInvalid));
  bytes.back() ^= 1;
  Must(check({0, 2 * kMiB}));
  ASSERT_TRUE(FailsWith(check({0, bytes.size()}), Code::kCorrupt));
  EXPECT_THAT(check({0, bytes.size()}).error().message, ::testing::HasSubstr("'d/large'"));
  EXPECT_TRUE(
      FailsWith(CheckPieces(*manifest, 1, small, 0, AsBytes(bytes).last(10)), Code::kCorrupt));
}

ModelTree TreeOfLinks() {
  ModelTree tree;
  tree.directories[""].files = {{"f", {}},
                                {"to-f", ModelTree::Link("f")},
                                {"to-b", ModelTree::Link("a//b/")},
                                {"bad", ModelTree::Link("f/")},
                                {"gone", ModelTree::Link("nothing")},
                                {"loop", ModelTree::Link("./loop")}};
  tree.directories["a"].files = {{"f", {}}, {"up", ModelTree::Link("../to-f")}};
  tree.directories["a/b"].files = {{"up", ModelTree::Link("..")}};
  return tree;
}

TEST(Resolve, AgreesWithTheKernel) {
  const ModelTree tree = TreeOfLinks();
  const OpenedManifest manifest(tree);
  const testing::TempDir top;
  for (const auto& [path, directory] : tree.directories) {
    std::filesystem::create_directories(top.path() + '/' + path);
    for (const auto& [name, file] : directory.files) {
      const std::string where = top.path() + '/' + JoinNames(path, name);
      if (file.link_target.empty()) std::ofstream(where).close();
      if (!file.link_target.empty()) std::filesystem::create_symlink(file.link_target, where);
    }
  }
  const auto inode_of = [&](const std::string& path, int flags) -> Result<ino_t> {
    struct stat status = {};
    const std::string whole = top.path() + '/' + path;
    if (::fstatat(AT_FDCWD, whole.c_str(), &status, flags) != 0) return FailErrno(errno, "stat");
    return status.st_ino;
  };

  const std::vector<std::string> names = {"a",    "a",    "b",    "f",  "up",
                                          "to-f", "to-b", ".",    "..", "to-b",
                                          "bad",  "gone", "loop", "",   std::string(256, 'x')};
  std::mt19937_64 random(1);
  for (int round = 0; round < 5000; ++round) {
    std::string path = names[random() % names.size()];
    for (uint64_t more = random() % 4; more > 0; --more)
      path += '/' + names[random() % names.size()];
    const bool follow = round % 2 == 0;
    const auto ours = Resolve(*manifest, path, follow ? LastLink::kFollow : LastLink::kKeep);
    if (ours && !*ours) {
      ASSERT_TRUE(path.starts_with('/') || path.contains("..")) << path;
      continue;
    }
    const Result<ino_t> theirs = inode_of(path, follow ? 0 : AT_SYMLINK_NOFOLLOW);
    if (!theirs) {
      ASSERT_TRUE(FailsWith(ours, theirs.error().code)) << path;
      continue;
    }
    const Entry entry = *Must(ours);
    const std::string plain = entry.is_directory ? Must(manifest->GetDirectory(entry.index)).path
                                                 : Must(manifest->PathOf(entry.index));
    ASSERT_EQ(Must(inode_of(plain, AT_SYMLINK_NOFOLLOW)), *theirs) << path;
  }
}

TEST(Resolve, GivesNothingForAWayOutOfTheDataset) {
  ModelTree tree = TreeOfLinks();
  tree.directories["a"].files["absolute"] = ModelTree::Link("/f");
  tree.directories["a"].files["out"] = ModelTree::Link("../../f");
  const OpenedManifest manifest(tree);
  for (const char* path : {"/f", "..", "a/../../f", "a/absolute", "a/out"}) {
    EXPECT_EQ(Must(Resolve(*manifest, path)), std::nullopt) << path;
  }
  const DirectoryIndex a = Must(manifest->Find("a"))->index;
  EXPECT_EQ(Must(Resolve(*manifest, "f", LastLink::kKeep, a)), Must(manifest->Find("a/f")));
  EXPECT_EQ(Must(Resolve(*manifest, "../f", LastLink::kKeep, a)), Must(manifest->Find("f")));
}

TEST(Diff, VisitsWhatDiffersInOrder) {
  const ModelTree before = testing::SampleTree();
  ModelTree after = before;
  auto& cats = after.directories["train/cat"].files;
  after.directories[""].files.erase("empty");
  after.directories["empty"].files["new"];
  after.directories[""].files["link"].link_target = "train/dog";
  after.directories["train"].traits.gid = 4;
  cats["cat_0.jpg"].location.size = 50;
  cats["cat_14.jpg"].location.offset = 0;  // Only moved.
  cats["cat_21.jpg"].traits.mtime_seconds = 0;
  ++cats["cat_7.jpg"].location.hash;
  after.directories.erase("train-2");

  std::vector<Difference> found;
  const auto note = [&](const Difference& difference) -> Status {
    found.push_back(difference);
    return {};
  };
  Must(Diff(*OpenedManifest(before), *OpenedManifest(before), note));
  Must(Diff(*OpenedManifest(before), *OpenedManifest(after), note));
  using enum Difference::Kind;
  const std::vector<Difference> expected = {
      {kRemoved, "empty"},
      {kChanged, "link"},
      {kAdded, "empty", true},
      {kAdded, "empty/new"},
      {kTraitsChanged, "train", true},
      {kChanged, "train/cat/cat_0.jpg", false, 100, 50},
      {kTraitsChanged, "train/cat/cat_21.jpg", false, 103, 103},
      {kChanged, "train/cat/cat_7.jpg", false, 101, 101},
      {kRemoved, "train-2", true},
      {kRemoved, "train-2/\xff", false, 1, 0}};
  EXPECT_EQ(found, expected);

  const auto stop = [](const Difference&) -> Status { return Fail(Code::kInterrupted, "stop"); };
  EXPECT_TRUE(
      FailsWith(Diff(*OpenedManifest(before), *OpenedManifest(after), stop), Code::kInterrupted));
}

TEST(ExternalSorter, SortsStablyWithAnyMemory) {
  const testing::TempDir scratch;
  for (const size_t memory : {kKiB, 200 * kKiB, 32 * kMiB}) {
    const auto sorter = ExternalSorter::Create(scratch.path(), memory);
    TreeMaker maker(memory);
    std::multimap<std::string, std::string> expected;
    for (int n = 0; n < 6000; ++n) {
      const std::string key = n % 1000 == 0 ? "" : maker.Name();
      const std::string value =
          n % 2500 == 7 ? testing::RandomBytes(300'000, n) : std::to_string(n);
      Must(sorter->Add(key, value));
      expected.emplace(key, value);
    }
    EXPECT_TRUE(std::filesystem::is_empty(scratch.path()));
    for (const auto& [key, value] : expected) {
      const auto record = Must(sorter->Next());
      ASSERT_TRUE(record && record->key == key && record->value == value) << memory;
    }
    EXPECT_FALSE(Must(sorter->Next()));
    EXPECT_FALSE(Must(sorter->Next()));
  }
  EXPECT_FALSE(Must(ExternalSorter::Create(scratch.path())->Next()));
}

TEST(ExternalSorter, FailsIfItCannotSpill) {
  const auto sorter = ExternalSorter::Create("/no/such/directory", kKiB);
  Status status;
  for (int n = 0; n < 1000 && status; ++n) status = sorter->Add("key", std::string(kKiB, 'v'));
  EXPECT_TRUE(FailsWith(status, Code::kNotFound));
}

}  // namespace
}  // namespace pcache::dataset
