#include <archive.h>

#include <clocale>
#include <fstream>
#include <sstream>

#include "dataset/models.h"
#include "support/scratch.h"
#include "tar/header.h"
#include "tar/index.h"
#include "tar/tree_builder.h"

namespace pcache::tar {
namespace {

using testing::FailsWith;
using ::testing::HasSubstr;
using testing::kPlainDirectory;
using testing::kPlainFile;
using testing::kPlainLink;
using testing::Must;
using Type = Member::Type;

Result<std::vector<Member>> MembersOf(std::string_view archive, size_t chunk_bytes = 4096) {
  std::vector<Member> members;
  std::vector<std::byte> chunk;
  PCACHE_TRY(Index(
      [&]() -> Result<ByteView> {
        const ByteView next = AsBytes(archive.substr(0, chunk_bytes));
        archive.remove_prefix(next.size());
        chunk = std::vector(next.begin(), next.end());  // The one before is freed.
        return ByteView(chunk);
      },
      [&](const Member& member) -> Status {
        members.push_back(member);
        return {};
      }));
  return members;
}

std::string FileMember(std::string_view path, std::string_view bytes,
                       const dataset::Traits& traits = kPlainFile) {
  return HeaderOf(path, traits, bytes.size())
      .append(bytes)
      .append(PaddingAfter(bytes.size()), '\0');
}

std::string Ended(std::string members) { return members.append(kEndBytes, '\0'); }

void ExpectRefusal(std::string_view archive, Code code, const std::string& words) {
  const auto members = MembersOf(archive);
  ASSERT_TRUE(FailsWith(members, code)) << words;
  EXPECT_THAT(members.error().message, HasSubstr(words));
}

std::vector<std::string> AwkwardPaths() {
  const std::string a(100, 'a');
  return {"plain",         "caf\xc3\xa9",
          "cafe\xcc\x81",  // The same word, decomposed.
          "latin\xe9\xff", "new\nline =", a,
          a + "b",         a + "c/" + a,  a + a + "/" + a + a + "/e\xcc\x81",
          a + a + "\xff"};
}

// Runs GNU tar and Python in a directory of its own.
class RealTar : public ::testing::Test {
 protected:
  void Run(const std::string& command) {
    // NOLINTNEXTLINE(bugprone-command-processor)
    ASSERT_EQ(std::system(fmt::format("cd '{}' && {}", home_.path(), command).c_str()), 0)
        << command;
  }

  std::string PathTo(const std::string& name) { return home_.path() + '/' + name; }

  void Write(const std::string& name, std::string_view bytes) {
    std::filesystem::create_directories(std::filesystem::path(PathTo(name)).parent_path());
    std::ofstream(PathTo(name), std::ios::binary) << bytes;
  }

  std::string Read(const std::string& name) {
    std::ostringstream bytes;
    bytes << std::ifstream(PathTo(name), std::ios::binary).rdbuf();
    return bytes.str();
  }

  // Compares what the index says with the tree under "in", of which the archive was made.
  void ExpectIndexOfTree(const std::string& archive, size_t chunk_bytes) {
    const std::vector<Member> members = Must(MembersOf(archive, chunk_bytes));
    const std::filesystem::recursive_directory_iterator tree(PathTo("in"));
    EXPECT_EQ(members.size(), 1 + std::distance(begin(tree), end(tree)));
    for (const Member& member : members) {
      const std::string path = PathTo("in/" + member.path);
      struct stat status = {};
      ASSERT_EQ(::lstat(path.c_str(), &status), 0) << member.path;
      EXPECT_EQ(member.traits,
                (dataset::Traits{status.st_mode, status.st_uid, status.st_gid, status.st_mtime}));
      if (member.type == Type::kSymlink) {
        EXPECT_EQ(member.link_target, std::filesystem::read_symlink(path));
      } else if (member.type == Type::kHardLink) {
        EXPECT_TRUE(std::filesystem::equivalent(path, PathTo("in/" + member.link_target)));
      } else if (member.type == Type::kFile) {
        const std::string bytes = Read("in/" + member.path);
        EXPECT_TRUE(archive.substr(member.offset, member.size) == bytes) << member.path;
        dataset::PieceHasher hasher;
        hasher.Add(AsBytes(bytes));
        EXPECT_EQ(member.pieces, hasher.Finish());
      }
    }
  }

 private:
  testing::TempDir home_;
};

TEST_F(RealTar, ExtractsWhatWeWrite) {
  const dataset::Traits traits{S_IFREG | 0640, 3'000'000, 4'000'000, -5};
  const std::string target = std::string(150, 't') + "\xff";
  std::string archive =
      HeaderOf("folder", kPlainDirectory, 0) + HeaderOf("link", kPlainLink, 0, target) +
      HeaderOf(std::string(100, 'd'), kPlainDirectory, 0) + FileMember("empty", "");
  for (const std::string& path : AwkwardPaths()) archive += FileMember(path, path, traits);
  Write("ours.tar", Ended(archive));
  Run("mkdir gnu && tar -xf ours.tar -C gnu --no-same-owner --warning=none");
  Run("LC_ALL=C.UTF-8 python3 -W ignore -c \"import tarfile; t = tarfile.open('ours.tar');"
      "t.extractall('python'); m = t.getmember('plain');"
      "assert (m.mode, m.uid, m.gid, m.mtime) == (0o640, 3000000, 4000000, -5)\"");
  for (const std::string out : {"gnu/", "python/"}) {
    for (const std::string& path : AwkwardPaths()) EXPECT_EQ(Read(out + path), path) << out;
    EXPECT_TRUE(std::filesystem::is_directory(PathTo(out + "folder")));
    EXPECT_TRUE(std::filesystem::is_directory(PathTo(out + std::string(100, 'd'))));
    EXPECT_EQ(std::filesystem::file_size(PathTo(out + "empty")), 0);
    EXPECT_EQ(std::filesystem::read_symlink(PathTo(out + "link")), target);
  }
  const std::vector<Member> members = Must(MembersOf(Ended(archive)));
  ASSERT_EQ(members.size(), 4 + AwkwardPaths().size());
  for (size_t n = 4; const std::string& path : AwkwardPaths()) {
    EXPECT_EQ(members[n].path, path);
    EXPECT_EQ(members[n++].traits, traits);
  }
}

TEST_F(RealTar, ReadsASizeThatUstarCannotHold) {
  const std::string header = HeaderOf("big", kPlainFile, 8 * kGiB);
  Write("big.tar", header);
  std::filesystem::resize_file(PathTo("big.tar"), header.size() + (8 * kGiB) + kEndBytes);
  Run("tar -tvf big.tar | grep -q ' 8589934592 .* big$'");
}

TEST(TarHeader, IsOneRecordWhereUstarWillDo) {
  for (const std::string& path : {std::string("caf\xc3\xa9\xff"), std::string(100, 'a'),
                                  std::string(155, 'a') + '/' + std::string(100, 'b')}) {
    EXPECT_EQ(HeaderOf(path, kPlainFile, (8 * kGiB) - 1).size(), kRecordBytes);
  }
}

TEST_F(RealTar, MakesArchivesThatWeIndexInAnyLocale) {
  Write("in/large", testing::RandomBytes((2 * kMiB) + 1, 1));
  Write("in/deep/empty", "");
  Write("in/zeros", std::string(2048, '\0'));
  Run("cd in && mkdir folder && ln -s ../nowhere link && ln large deep/same");
  const auto make = [&](const std::string& format) {
    Run("find in -exec touch -h -d @1700000000 {} +");
    Run(format == "python" ? "python3 -c \"import tarfile; t = tarfile.open('a.tar', 'w'); "
                             "t.add('in', '.'); t.close()\""
                           : "LC_ALL=C.UTF-8 tar -cf a.tar -C in --format=" + format + " .");
    return Read("a.tar");
  };
  for (const std::string format : {"ustar", "v7"}) ExpectIndexOfTree(make(format), 100'000);

  for (const std::string& path : AwkwardPaths()) Write("in/" + path, path);
  std::filesystem::create_symlink(AwkwardPaths().back(), PathTo("in/long-link"));
  std::filesystem::create_symlink("cafe\xcc\x81", PathTo("in/decomposed-link"));
  std::filesystem::create_hard_link(PathTo("in/" + AwkwardPaths().back()), PathTo("in/long-same"));
  for (const std::string format : {"gnu", "oldgnu", "pax", "python"}) {
    const std::string archive = make(format);
    for (const char* locale : {"C.UTF-8", "C"}) {
      SCOPED_TRACE(format + " in " + locale);
      ASSERT_NE(std::setlocale(LC_ALL, locale), nullptr);
      ExpectIndexOfTree(archive, locale[1] == '\0' ? 333 : archive.size());
    }
  }
}

TEST_F(RealTar, MakesMembersThatWeRefuseByName) {
  Run("truncate -s 1M hole && cp hole holed && echo end >> holed && mkfifo pipe");
  for (const std::string format :
       {"gnu", "pax --sparse-version=0.0", "pax --sparse-version=0.1", "pax"}) {
    for (const std::string name : {"hole", "holed"}) {
      Run(fmt::format("tar -cSf a.tar --format={} {}", format, name));
      ExpectRefusal(Read("a.tar"), Code::kUnsupported, fmt::format("'{}' is stored sparse", name));
    }
  }
  Run("tar -cf a.tar pipe && tar -cf b.tar -C / dev/null");
  ExpectRefusal(Read("a.tar"), Code::kUnsupported, "'pipe' is a pipe");
  ExpectRefusal(Read("b.tar"), Code::kUnsupported, "'dev/null' is a device");
  Run("tar -cM --format=gnu -L 600 -f one.tar -f two.tar holed");
  ExpectRefusal(Read("one.tar"), Code::kCorrupt, "truncated in 'holed'");
  ExpectRefusal(Read("two.tar"), Code::kUnsupported, "'holed' is not a whole file");
}

TEST(TarIndex, RefusesPathsThatLeaveTheTree) {
  ExpectRefusal(Ended(FileMember("/etc/passwd", "x")), Code::kInvalid,
                "'/etc/passwd' is an absolute");
  ExpectRefusal(Ended(FileMember("a/../../b", "x")), Code::kInvalid, "'a/../../b' has '..'");
  ExpectRefusal(Ended(FileMember(std::string(256, 'n'), "x")), Code::kInvalid,
                "more than 255 bytes");
  ExpectRefusal(Ended(FileMember(".", "x")), Code::kInvalid, "no name");
  EXPECT_EQ(Must(MembersOf(Ended(FileMember("./a//./..b", "x")))).at(0).path, "a/..b");
}

TEST(TarIndex, RefusesAnArchiveThatIsCutAnywhere) {
  const std::string archive = Ended(FileMember("first", std::string(600, '\0')) +
                                    FileMember(std::string(120, 'n'), std::string(512, 'x')));
  EXPECT_EQ(Must(MembersOf(archive, 1)).size(), 2);
  for (size_t size = 0; size < archive.size(); ++size) {
    const bool begun = size >= kRecordBytes;
    ExpectRefusal(archive.substr(0, size), begun ? Code::kCorrupt : Code::kInvalid,
                  begun ? "truncated" : "not a tar archive");
  }
  ExpectRefusal(archive.substr(0, 1000), Code::kCorrupt, "truncated in 'first'");
  ExpectRefusal(archive.substr(0, 1536), Code::kCorrupt, "truncated after 'first'");
}

TEST(TarIndex, RefusesWhatWouldLoseMembersSilently) {
  const std::string one = FileMember("one", "1");
  std::string two = FileMember("two", "2");
  ExpectRefusal(Ended(one) + Ended(two), Code::kCorrupt, "ending after 'one', but goes on");
  ExpectRefusal(Ended(one + std::string(512, '\0') + two), Code::kCorrupt, "goes on");
  two[1] ^= 1;
  ExpectRefusal(Ended(one + two), Code::kCorrupt, "the header after 'one' is damaged");
  EXPECT_TRUE(Must(MembersOf(Ended(""))).empty());
}

TEST(TarIndex, SaysWhyACompressedArchiveWillNotDo) {
  for (const char* filter : {"gzip", "zstd", "xz", "bzip2", "lz4"}) {
    std::string bytes(64 * kKiB, '\0');
    size_t used = 0;
    archive* out = archive_write_new();
    archive_write_set_format_ustar(out);
    ASSERT_EQ(archive_write_add_filter_by_name(out, filter), ARCHIVE_OK);
    archive_write_open_memory(out, bytes.data(), bytes.size(), &used);
    archive_write_free(out);
    ExpectRefusal(bytes.substr(0, used), Code::kUnsupported,
                  fmt::format("compressed with {},", filter));
  }
  EXPECT_EQ(Must(MembersOf(Ended(FileMember("BZh91AY&SY", "x")))).size(), 1);
}

TEST(TarIndex, ReturnsItsCallersErrors) {
  const std::string archive = Ended(FileMember("f", "x"));
  const auto accept = [](const Member&) { return Status(); };
  for (const size_t good : {size_t{0}, kRecordBytes, archive.size()}) {
    bool given = good == 0;
    const auto read = [&]() -> Result<ByteView> {
      if (std::exchange(given, true)) return Fail(Code::kUnavailable, "down");
      return AsBytes(archive).first(good);
    };
    EXPECT_TRUE(FailsWith(Index(read, accept), Code::kUnavailable));
  }
  const auto stop = [](const Member&) -> Status { return Fail(Code::kInterrupted, "stop"); };
  EXPECT_TRUE(FailsWith(Index([&] { return AsBytes(archive); }, stop), Code::kInterrupted));
}

using Placed = std::vector<std::pair<dataset::ObjectIndex, Member>>;

Result<std::string> ManifestOf(const Placed& members,
                               const std::vector<dataset::Object>& objects = {
                                   {.key = "a.tar", .size = kMiB},
                                   {.key = "b.tar", .size = kMiB}}) {
  TreeBuilder builder(std::filesystem::temp_directory_path());
  for (const auto& [archive, member] : members) PCACHE_TRY(builder.Add(archive, member));
  const auto writer = testing::NewManifestWriter();
  std::vector<std::string> names;
  for (const dataset::Object& object : objects) {
    PCACHE_TRY(writer->AddObject(object));
    names.push_back(object.key);
  }
  PCACHE_TRY(builder.WriteTo(*writer, kPlainDirectory, names));
  return testing::FinishManifest(*writer);
}

TEST(TreeBuilder, MakesTheSameManifestFromMembersInAnyOrder) {
  for (uint64_t seed = 0; seed < 5; ++seed) {
    testing::ModelTree tree = dataset::TreeMaker(seed).Tree(40 * seed, 100 * seed);
    Placed members;
    for (bool named = false; auto& [path, directory] : tree.directories) {
      named = !named || directory.files.empty();
      if (named) members.emplace_back(0, Member{Type::kDirectory, path, directory.traits});
      if (!named) directory.traits = kPlainDirectory;
      for (const auto& [name, file] : directory.files) {
        const Type type = file.link_target.empty() ? Type::kFile : Type::kSymlink;
        members.emplace_back(
            file.location.object,
            Member{type, dataset::JoinNames(path, name), file.traits, file.location.offset,
                   file.location.size, file.pieces, file.link_target});
      }
    }
    std::ranges::shuffle(members, std::mt19937_64(seed));
    EXPECT_TRUE(Must(ManifestOf(members, tree.objects)) == tree.ToManifest()) << "seed " << seed;
  }
  EXPECT_EQ(Must(ManifestOf({}, {})), testing::ModelTree().ToManifest());
}

Member FileAt(std::string path) { return {Type::kFile, std::move(path), kPlainFile, 512, 3, {77}}; }

Member HardLink(std::string path, std::string target) {
  return {.type = Type::kHardLink,
          .path = std::move(path),
          .traits = kPlainFile,
          .link_target = std::move(target)};
}

TEST(TreeBuilder, ResolvesHardLinksAndMergesDirectories) {
  const dataset::Traits first{S_IFDIR | 0700};
  const dataset::OpenedManifest manifest(
      Must(ManifestOf({{0, {Type::kDirectory, "x/y", first}},
                       {1, {Type::kDirectory, "x/y", kPlainDirectory}},
                       {1, FileAt("x/y/f")},
                       {1, HardLink("a", "x/y/f")},
                       {1, HardLink("z/z", "x/y/f")}})));
  Must(manifest->CheckAll());
  EXPECT_EQ(Must(manifest->GetDirectory(Must(manifest->Find("x/y"))->index)).traits, first);
  for (const char* path : {"a", "x/y/f", "z/z"}) {
    EXPECT_EQ(Must(manifest->Locate(Must(manifest->Find(path))->index)),
              (dataset::Location{1, 512, 3, 77}));
  }
}

TEST(TreeBuilder, RefusesConflictsByName) {
  const auto complaint = [](const Placed& members) {
    const auto made = ManifestOf(members);
    return Is(made, Code::kInvalid) ? made.error().message : "none";
  };
  EXPECT_EQ(complaint({{0, FileAt("d/f")}, {0, FileAt("d/f")}}), "'d/f' occurs twice in a.tar");
  EXPECT_EQ(complaint({{0, FileAt("f")}, {1, FileAt("f")}}),
            "'f' occurs twice: in a.tar and in b.tar");
  EXPECT_EQ(complaint({{0, FileAt("f")}, {0, HardLink("f", "f")}}), "'f' occurs twice in a.tar");
  EXPECT_EQ(complaint({{0, FileAt("d")}, {1, FileAt("d/f")}}),
            "'d' is both a file and a directory");
  EXPECT_EQ(complaint({{0, FileAt("f")}, {1, HardLink("g", "f")}}),
            "'g' is a hard link to 'f', which is not a file in b.tar");
  EXPECT_THAT(complaint({{0, FileAt("e")}, {0, HardLink("g", "f")}}),
              HasSubstr("not a file in a.tar"));
}

}  // namespace
}  // namespace pcache::tar
