#include <atomic>
#include <set>
#include <thread>

#include "base/text.h"
#include "dataset/models.h"

namespace pcache::dataset {
namespace {

using testing::FailsWith;
using ::testing::HasSubstr;
using testing::kPlainDirectory;
using testing::kPlainFile;
using testing::Must;
using testing::NewManifestWriter;
using testing::SampleTree;

void ExpectFile(const Manifest& manifest, FileIndex index, const std::string& path,
                const ModelTree::File& expected) {
  const File file = Must(manifest.GetFile(index));
  EXPECT_EQ(file.name, path.substr(path.rfind('/') + 1));
  EXPECT_EQ(file.traits, expected.traits);
  EXPECT_EQ(file.location, expected.location);
  EXPECT_EQ(file.link_target, expected.link_target);
  EXPECT_EQ(Must(manifest.Locate(index)), expected.location);
  EXPECT_EQ(Must(manifest.PathOf(index)), path);
  EXPECT_EQ(Must(manifest.Find(path)), (Entry{false, index}));
  for (size_t piece = 0; piece < expected.pieces.size(); ++piece) {
    EXPECT_EQ(Must(manifest.GetPieceHash(index, piece)), expected.pieces[piece]);
  }
  const uint64_t beyond = std::max<size_t>(expected.pieces.size(), 1);
  EXPECT_TRUE(FailsWith(manifest.GetPieceHash(index, beyond), Code::kInvalid));
}

void ExpectChildren(const Manifest& manifest, DirectoryIndex index, const std::string& path,
                    const std::map<std::string, Entry>& children, TreeMaker& maker) {
  std::vector<std::string> probes = {"", std::string("a\0a", 3), "a/a"};
  for (int n = 0; n < 5; ++n) probes.push_back(maker.Name());
  for (const auto& [name, entry] : children) probes.push_back(name);
  for (size_t n = 0; const std::string& probe : probes) {
    const auto found = children.find(probe);
    const auto entry = found == children.end() ? std::nullopt : std::optional(found->second);
    EXPECT_EQ(Must(manifest.Lookup(index, probe)), entry);
    if (layout::IsUsableName(probe)) {
      EXPECT_EQ(Must(manifest.Find(JoinNames(path, probe))), entry);
    }

    const size_t limit = probe.empty() ? SIZE_MAX : n++ % 4;
    std::vector<std::pair<std::string, Entry>> expected;
    std::vector<std::pair<std::string, Entry>> listed;
    for (auto next = children.upper_bound(probe); next != children.end(); ++next) {
      if (expected.size() == limit) break;
      expected.emplace_back(*next);
    }
    for (const Child& child : Must(manifest.List(index, probe, limit))) {
      listed.emplace_back(child.name, child.entry);
    }
    EXPECT_EQ(listed, expected);
  }
}

void ExpectSameAsModel(const Manifest& manifest, const ModelTree& tree, TreeMaker& maker) {
  ASSERT_EQ(manifest.object_count(), tree.objects.size());
  for (ObjectIndex index = 0; index < tree.objects.size(); ++index) {
    EXPECT_EQ(Must(manifest.GetObject(index)), tree.objects[index]);
  }
  std::map<std::string, DirectoryIndex> numbers;
  std::vector<std::map<std::string, Entry>> children(tree.directories.size());
  std::vector<DirectoryIndex> parents = {kTopDirectory};
  for (const auto& [path, directory] : tree.directories) {
    const DirectoryIndex index = numbers.size();
    numbers[path] = index;
    if (path.empty()) continue;
    const size_t slash = path.rfind('/');
    parents.push_back(numbers.at(slash == std::string::npos ? "" : path.substr(0, slash)));
    children[parents.back()][path.substr(slash + 1)] = {true, index};
  }

  FileIndex next = 0;
  uint64_t bytes = 0;
  uint64_t links = 0;
  for (const auto& [path, expected] : tree.directories) {
    const DirectoryIndex index = numbers[path];
    const Directory got = Must(manifest.GetDirectory(index));
    EXPECT_EQ(std::tie(got.path, got.traits, got.parent, got.first_file),
              std::tie(path, expected.traits, parents[index], next));
    EXPECT_EQ(got.file_count, expected.files.size());
    EXPECT_EQ(got.subdirectory_count, children[index].size());
    EXPECT_EQ(Must(manifest.Find(path)), (Entry{true, index}));
    for (const auto& [name, file] : expected.files) {
      ExpectFile(manifest, next, JoinNames(path, name), file);
      EXPECT_EQ(Must(manifest.DirectoryOf(next)), index);
      children[index][name] = {false, next++};
      bytes += file.location.size;
      links += file.link_target.empty() ? 0 : 1;
    }
    ExpectChildren(manifest, index, path, children[index], maker);
  }
  EXPECT_EQ(manifest.directory_count(), tree.directories.size());
  EXPECT_EQ(manifest.file_count(), next);
  EXPECT_EQ(manifest.symlink_count(), links);
  EXPECT_EQ(manifest.total_bytes(), bytes);
  Must(manifest.CheckAll());
}

TEST(Manifest, AgreesWithAModelOfRandomTrees) {
  const std::vector<std::pair<int, int>> shapes = {{0, 0},   {0, 1},    {1, 0},    {0, 17},
                                                   {3, 300}, {0, 1500}, {600, 20}, {300, 1500}};
  for (uint64_t seed = 0; seed < 2 * shapes.size() && !HasFailure(); ++seed) {
    SCOPED_TRACE(fmt::format("seed {}", seed));
    TreeMaker maker(seed);
    const auto [directories, files] = shapes[seed % shapes.size()];
    const ModelTree tree = maker.Tree(directories, files);
    ExpectSameAsModel(*OpenedManifest(tree), tree, maker);
  }
}

TEST(Manifest, KeepsFormatOne) {
  const std::string stored =
#include "dataset/format_one.inc"
      ;
  EXPECT_EQ(Hex(SampleTree().ToManifest()), stored);

  std::string bytes;
  for (size_t at = 0; at < stored.size(); at += 2) {
    bytes += static_cast<char>(std::stoi(stored.substr(at, 2), nullptr, 16));
  }
  TreeMaker maker(1);
  ExpectSameAsModel(*OpenedManifest(bytes), SampleTree(), maker);
}

TEST(Manifest, FindsOnlyPathsThatAreSpelledItsWay) {
  const OpenedManifest manifest(SampleTree());
  using namespace std::string_view_literals;
  for (const std::string_view path : {"/"sv, "/empty"sv, "train/"sv, "train//cat"sv, "./train"sv,
                                      "train/.."sv, "link/cat_0.jpg"sv, "train\0cat/cat_0.jpg"sv}) {
    EXPECT_EQ(Must(manifest->Find(path)), std::nullopt) << path;
  }
}

TEST(Manifest, RefusesIndexesOutOfRange) {
  const OpenedManifest manifest(SampleTree());
  for (const uint64_t beyond : {uint64_t{0}, uint64_t{1} << 63}) {
    const FileIndex file = manifest->file_count() + beyond;
    const DirectoryIndex directory = manifest->directory_count() + beyond;
    EXPECT_TRUE(FailsWith(manifest->Locate(file), Code::kInvalid));
    EXPECT_TRUE(FailsWith(manifest->GetFile(file), Code::kInvalid));
    EXPECT_TRUE(FailsWith(manifest->PathOf(file), Code::kInvalid));
    EXPECT_TRUE(FailsWith(manifest->GetPieceHash(file, 0), Code::kInvalid));
    EXPECT_TRUE(FailsWith(manifest->GetDirectory(directory), Code::kInvalid));
    EXPECT_TRUE(FailsWith(manifest->Lookup(directory, "a"), Code::kInvalid));
    EXPECT_TRUE(FailsWith(manifest->List(directory, "", 1), Code::kInvalid));
  }
  EXPECT_TRUE(FailsWith(manifest->GetObject(manifest->object_count()), Code::kInvalid));
}

TEST(Manifest, HasADigestOfNamesTypesAndContentsAlone) {
  const auto digest_after = [](const std::function<void(ModelTree&)>& change) {
    ModelTree tree = SampleTree();
    change(tree);
    return std::string(OpenedManifest(tree)->digest());
  };
  const auto cat = [](ModelTree& tree) -> ModelTree::File& {
    return tree.directories["train/cat"].files.at("cat_0.jpg");
  };
  const std::string original = digest_after([](ModelTree&) {});
  EXPECT_THAT(original, ::testing::MatchesRegex("[0-9a-f]{32}"));
  EXPECT_EQ(original, digest_after([&](ModelTree& tree) {
              cat(tree).traits = kPlainFile;
              cat(tree).location.object = 2;
              tree.objects[0].key = "elsewhere";
              tree.directories["train"].traits.uid = 5;
            }));
  const std::set<std::string> digests = {
      original,
      digest_after([&](ModelTree& tree) { ++cat(tree).location.hash; }),
      digest_after([&](ModelTree& tree) { ++cat(tree).location.size; }),
      digest_after([](ModelTree& tree) { tree.directories["z"]; }),
      digest_after([](ModelTree& tree) { tree.directories[""].files["z"]; }),
      digest_after([](ModelTree& tree) { tree.directories["train"].files["z"]; }),
      digest_after([](ModelTree& tree) { tree.directories[""].files["link"].link_target = "z"; })};
  EXPECT_EQ(digests.size(), 7);
}

TEST(Manifest, IsPublicOnlyIfEveryModeLetsAnyoneRead) {
  const auto is_public = [](uint32_t directory, uint32_t file) {
    ModelTree tree;
    tree.directories["d"].traits.mode = S_IFDIR | directory;
    tree.directories["d"].files["f"].traits.mode = S_IFREG | file;
    return OpenedManifest(tree)->is_public();
  };
  EXPECT_TRUE(is_public(0555, 0444));
  EXPECT_FALSE(is_public(0754, 0644));
  EXPECT_FALSE(is_public(0755, 0640));
  EXPECT_FALSE(is_public(0755, 0604));
}

TEST(Manifest, ServesThreadsThatMeetOnUncheckedPages) {
  const OpenedManifest manifest(TreeMaker(3).Tree(20, 1000));
  std::atomic<uint64_t> found = 0;
  std::vector<std::jthread> threads(4);
  for (std::jthread& thread : threads) {
    thread = std::jthread([&] {
      for (FileIndex index = 0; index < manifest->file_count(); ++index) {
        if (Must(manifest->Find(Must(manifest->PathOf(index)))) == Entry{false, index}) ++found;
      }
    });
  }
  threads.clear();
  EXPECT_EQ(found, 4 * manifest->file_count());
}

TEST(Manifest, GivesEveryEntryItsOwnInodeNumber) {
  std::set<uint64_t> numbers;
  for (const uint64_t version : {0, 1, 2}) {
    for (uint64_t index = 0; index < 100; ++index) {
      for (const bool directory : {false, true})
        numbers.insert(InodeNumberOf(version, {directory, index}));
    }
  }
  EXPECT_EQ(numbers.size(), 600);
  EXPECT_GE(*numbers.begin(), uint64_t{1} << 63);
}

// Adds each path in turn: one that ends in a slash is a directory.
std::string ComplaintAbout(const std::vector<std::string>& paths) {
  const auto writer = NewManifestWriter();
  for (const std::string& path : paths) {
    const Status added =
        path.ends_with('/') ? writer->AddDirectory(path.substr(0, path.size() - 1), kPlainDirectory)
                            : writer->AddFile({path, kPlainFile}, {});
    if (Is(added, Code::kInvalid)) return added.error().message;
  }
  return "none";
}

TEST(ManifestWriter, RefusesNamesByName) {
  EXPECT_EQ(ComplaintAbout({"/", "a/", "a/b/", "a-b/"}), "none");
  EXPECT_EQ(ComplaintAbout({"f"}), "'f' comes before the top directory");
  EXPECT_EQ(ComplaintAbout({"a/"}), "'a' comes before the top directory");
  EXPECT_EQ(ComplaintAbout({"/", "d/", "f", "f"}), "'d/f' occurs twice");
  EXPECT_EQ(ComplaintAbout({"/", "g", "f"}), "'f' is out of order");
  EXPECT_EQ(ComplaintAbout({"/", "a/", "a/b/", "a/"}), "'a' occurs twice");
  EXPECT_EQ(ComplaintAbout({"/", "b/", "a/"}), "'a' is out of order");
  EXPECT_THAT(ComplaintAbout({"/", "a/", "a-b/", "a/b/"}), HasSubstr("'a/b' is out of order"));
  EXPECT_THAT(ComplaintAbout({"/", "a/b/"}), HasSubstr("has no parent"));
  EXPECT_EQ(ComplaintAbout({"/", "b", "d", "a/", "d", "c/", "d/"}),
            "'d' is both a file and a directory");
  for (const std::string& name :
       std::vector<std::string>{"", ".", "..", "/a", {"a\0b", 3}, std::string(256, 'a')}) {
    EXPECT_THAT(ComplaintAbout({"/", name}), HasSubstr("a name that no file can have"));
    EXPECT_THAT(ComplaintAbout({"/", name + '/'}), HasSubstr("a name that no directory can have"));
  }
}

TEST(ManifestWriter, RefusesFilesThatCouldNotBeRead) {
  const auto outcome = [](const File& file, const std::vector<uint64_t>& pieces = {}) -> Status {
    const auto writer = NewManifestWriter();
    PCACHE_TRY(writer->AddDirectory("", kPlainDirectory));
    PCACHE_TRY(writer->AddFile(file, pieces));
    PCACHE_TRY(writer->AddObject({.size = 2 * kMiB}));
    PCACHE_TRY(writer->Finish());
    return {};
  };
  const std::vector<uint64_t> two = {1, 2};
  Must(outcome({"f", kPlainFile, {0, 0, 2 * kMiB, HashOfFile(two)}}, two));
  for (const Status& refused :
       {outcome({"f", kPlainFile, {0, 1, 2 * kMiB, HashOfFile(two)}}, two),
        outcome({"f", kPlainFile, {0, 0, 2 * kMiB, HashOfFile(two)}}),
        outcome({"f", kPlainFile, {0, 0, 2 * kMiB, 5}}, two), outcome({"f", kPlainFile, {1, 0, 1}}),
        outcome({"f", kPlainFile, {0, ~uint64_t{0}, 2}}), outcome({"f", testing::kPlainLink}),
        outcome({"f", {S_IFIFO}})}) {
    EXPECT_TRUE(FailsWith(refused, Code::kInvalid));
  }
  EXPECT_TRUE(FailsWith(NewManifestWriter()->Finish(), Code::kInvalid));
  EXPECT_TRUE(FailsWith(ManifestWriter::Create("/no/such/directory"), Code::kNotFound));
}

// Enough for the open directories' names and rows to leave memory, and objects to share slots.
TEST(ManifestWriter, KeepsItsChecksOnceItSpills) {
  constexpr int kCount = 70'000;
  enum Fault : uint8_t { kNone, kClash, kOverrun };
  const auto build = [](Fault fault) -> Result<std::string> {
    const auto writer = NewManifestWriter();
    PCACHE_TRY(writer->AddDirectory("", kPlainDirectory));
    for (ObjectIndex n = 0; n < kCount; ++n) {
      PCACHE_TRY(writer->AddObject({.size = fault == kOverrun && n == 3 ? 9U : 10U}));
      PCACHE_TRY(writer->AddFile({fmt::format("{:06}", n), kPlainFile, {n, 0, 10}}, {}));
    }
    for (int n = 0; n < kCount; n += 10) {
      const bool clash = fault == kClash && n == 30'000;
      PCACHE_TRY(
          writer->AddDirectory(fmt::format("{:06}{}", n, clash ? "" : "d"), kPlainDirectory));
      PCACHE_TRY(writer->AddFile({"f", kPlainFile}, {}));
    }
    if (fault == kOverrun) PCACHE_TRY(writer->Finish());
    return testing::FinishManifest(*writer);
  };
  const OpenedManifest manifest(Must(build(kNone)));
  EXPECT_EQ(Must(manifest->GetDirectory(kTopDirectory)).subdirectory_count, kCount / 10);
  Must(manifest->CheckAll());
  EXPECT_EQ(build(kClash).error().message, "'030000' is both a file and a directory");
  EXPECT_THAT(build(kOverrun).error().message, HasSubstr("object 3, which has only 9"));
}

TEST(ManifestWriter, TakesAtMost48BytesAFileWithRandomNamesOf30Characters) {
  std::mt19937_64 random(1);
  ModelTree tree;
  tree.objects = {{.size = kTiB}};
  for (int n = 0; n < 5000; ++n) {
    std::string name;
    while (name.size() < 30) name += static_cast<char>('0' + (random() % 75));
    tree.directories[std::to_string(n % 50)].files[name].traits.mtime_seconds = random() % 86'400;
  }
  for (uint64_t offset = 0; auto& [path, directory] : tree.directories) {
    for (auto& [name, file] : directory.files) {
      file.location = {0, offset, 1 + (random() % 200'000), random()};
      offset += 512 + RoundUp(file.location.size, 512);
    }
  }
  EXPECT_LE(tree.ToManifest().size(), 48 * 5000);
}

}  // namespace
}  // namespace pcache::dataset
