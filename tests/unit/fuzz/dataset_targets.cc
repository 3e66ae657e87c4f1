#include "dataset/diff.h"
#include "dataset/pieces.h"
#include "dataset/resolve.h"
#include "fuzz/targets.h"
#include "support/manifests.h"
#include "tar/header.h"
#include "tar/index.h"
#include "tar/tree_builder.h"

namespace pcache::fuzz {
namespace {

namespace layout = dataset::layout;

// A few bytes can claim hundreds of entries, and each is as good a test as the next.
constexpr uint64_t kMostEntriesTried = 64;

// Whatever a manifest holds, an answer is safe to act on. After a full check there is always one.
void QuestionManifest(const dataset::Manifest& manifest) {
  const bool sound = manifest.CheckAll().has_value();
  const auto answered = [&](const auto& result) {
    PCACHE_CHECK(result || (!sound && result.error().code == Code::kCorrupt));
    return result.has_value();
  };
  for (uint64_t index = 0; index < std::min(manifest.file_count(), kMostEntriesTried); ++index) {
    if (const auto file = manifest.GetFile(index); answered(file)) {
      PCACHE_CHECK(layout::IsUsableName(file->name));
      const dataset::Location& at = file->location;
      if (at.size > 0) {
        const auto object = manifest.GetObject(at.object);
        PCACHE_CHECK(!answered(object) ||
                     (at.size <= object->size && at.offset <= object->size - at.size));
        answered(manifest.GetPieceHash(index, dataset::PieceCount(at.size) - 1));
      }
    }
    if (const auto path = manifest.PathOf(index); answered(path)) {
      const auto found = manifest.Find(*path);
      PCACHE_CHECK(!answered(found) || !sound || *found == (dataset::Entry{false, index}));
      std::ignore = dataset::Resolve(manifest, *path + "/../a");
    }
  }
  for (uint64_t index = 0; index < std::min(manifest.directory_count(), kMostEntriesTried);
       ++index) {
    answered(manifest.GetDirectory(index));
    for (std::string after;;) {
      const auto children = manifest.List(index, after, 3);
      if (!answered(children) || children->empty()) break;
      for (const dataset::Child& child : *children) {
        PCACHE_CHECK(layout::IsUsableName(child.name) && child.name > after);
        after = child.name;
        const auto found = manifest.Lookup(index, child.name);
        PCACHE_CHECK(!answered(found) || !sound || *found == child.entry);
      }
    }
  }
  answered(dataset::Diff(manifest, manifest, [](const dataset::Difference&) -> Status {
    return Fail(Code::kInternal, "a manifest differs from itself");
  }));
}

void FuzzManifest(std::string_view input) {
  const std::vector<std::byte> exact(AsBytes(input).begin(), AsBytes(input).end());
  const auto manifest = dataset::Manifest::Open(exact);
  if (manifest) QuestionManifest(**manifest);
}

// The input is a body alone. Its sizes and checksums are made right, so that the parser is reached.
void FuzzSealedManifest(std::string_view input) {
  if (input.size() < sizeof(layout::Header)) return;
  auto header = layout::Load<layout::Header>(input.data());
  header.body_bytes = input.size();
  uint64_t left = input.size() - sizeof(header);
  for (uint64_t& size : header.section_bytes) {
    size = std::min(size, left);
    left -= size;
  }
  header.section_bytes.back() += left;
  FuzzManifest(testing::SealManifest(
      std::string(layout::BytesOf(header)).append(input.substr(sizeof(header)))));
}

std::vector<std::string> ManifestExamples() {
  testing::ModelTree deep;
  for (std::string path = "d"; path.size() < 200; path += "/directory") {
    deep.directories[path].files["up"] = testing::ModelTree::Link("..");
  }
  return {testing::SampleTree().ToManifest(), deep.ToManifest()};
}

std::vector<std::string> SealedManifestExamples() {
  std::vector<std::string> examples = ManifestExamples();
  for (std::string& example : examples) example = testing::BodyOfManifest(example);
  return examples;
}

// Gives every record that looks like a header the checksum that it needs to be read as one.
std::string WithTarChecksums(std::string archive) {
  constexpr size_t kChecksum = 148;
  constexpr size_t kMagic = 257;
  for (size_t at = 0; at + tar::kRecordBytes <= archive.size(); at += tar::kRecordBytes) {
    if (archive.compare(at + kMagic, 5, "ustar") != 0) continue;
    archive.replace(at + kChecksum, 8, 8, ' ');
    unsigned sum = 0;
    for (const unsigned char byte : archive.substr(at, tar::kRecordBytes)) sum += byte;
    archive.replace(at + kChecksum, 7, fmt::format("{:06o}{}", sum, '\0'));
  }
  return archive;
}

// What is hashed is what lies at the offset, and what is accepted makes a sound manifest.
void FuzzTar(std::string_view input) {
  const std::string archive = WithTarChecksums(std::string(input));
  tar::TreeBuilder builder(std::filesystem::temp_directory_path());
  ByteView unread = AsBytes(archive);
  const auto read = [&] {
    const ByteView next = unread.first(std::min<size_t>(unread.size(), 700));
    unread = unread.subspan(next.size());
    return next;
  };
  const auto visit = [&](const tar::Member& member) {
    PCACHE_CHECK(member.offset + member.size <= archive.size());
    dataset::PieceHasher hasher;
    hasher.Add(AsBytes(archive).subspan(member.offset, member.size));
    PCACHE_CHECK(hasher.Finish() == member.pieces);
    return builder.Add(0, member);
  };
  if (!tar::Index(read, visit)) return;
  const auto writer = testing::NewManifestWriter();
  PCACHE_CHECK(writer->AddObject({.size = archive.size()}));
  if (!builder.WriteTo(*writer, testing::kPlainDirectory, {"archive"})) return;
  const std::string manifest = testing::FinishManifest(*writer);
  PCACHE_CHECK(testing::Must(dataset::Manifest::Open(AsBytes(manifest)))->CheckAll());
}

std::vector<std::string> TarExamples() {
  const auto file = [](std::string_view path) {
    return tar::HeaderOf(path, testing::kPlainFile, 5) + "bytes" +
           std::string(tar::PaddingAfter(5), '\0');
  };
  const auto retyped = [](std::string member, char type) {
    return member.replace(156, 1, 1, type);
  };
  const std::string link = tar::HeaderOf("d/link", testing::kPlainLink, 0, "d/f");
  const std::string end(tar::kEndBytes, '\0');
  return {tar::HeaderOf("./d", testing::kPlainDirectory, 0) + file("d/f") + link + end,
          file(std::string(120, 'n') + "\xff") + file("b") + end,
          file("d/f") + retyped(link, '1') + end,
          retyped(file("././@LongLink"), 'L') + file("cut") + end};
}

}  // namespace

std::vector<Target> DatasetTargets() {
  return {{"manifest", FuzzManifest, ManifestExamples, 3000},
          {"sealed_manifest", FuzzSealedManifest, SealedManifestExamples, 2000},
          {"tar", FuzzTar, TarExamples, 2000}};
}

}  // namespace pcache::fuzz
