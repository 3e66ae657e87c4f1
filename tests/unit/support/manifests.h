#pragma once

#include <sys/stat.h>
#include <unistd.h>

#include <filesystem>
#include <map>
#include <string>
#include <vector>

#include "dataset/layout/layout.h"
#include "dataset/manifest.h"
#include "dataset/manifest_writer.h"
#include "support/results.h"

namespace pcache::testing {

inline constexpr dataset::Traits kPlainDirectory{.mode = S_IFDIR | 0755};
inline constexpr dataset::Traits kPlainFile{.mode = S_IFREG | 0644};
inline constexpr dataset::Traits kPlainLink{.mode = S_IFLNK | 0777};

inline std::unique_ptr<dataset::ManifestWriter> NewManifestWriter() {
  return Must(dataset::ManifestWriter::Create(std::filesystem::temp_directory_path()));
}

inline std::string FinishManifest(dataset::ManifestWriter& writer) {
  const dataset::WrittenManifest written = Must(writer.Finish());
  std::string bytes(written.size + 1, '\0');
  bytes.resize(::pread(written.file.get(), bytes.data(), bytes.size(), 0));
  PCACHE_CHECK(bytes.size() == written.size);
  return bytes;
}

// What a manifest says, as plain containers.
struct ModelTree {
  struct File {
    dataset::Traits traits = kPlainFile;
    dataset::Location location = {.hash = dataset::HashOfFile({})};
    std::string link_target;
    std::vector<uint64_t> pieces;
  };
  struct Directory {
    dataset::Traits traits = kPlainDirectory;
    std::map<std::string, File> files;
  };
  struct DepthFirst {
    bool operator()(const std::string& left, const std::string& right) const {
      return dataset::DirectoryPrecedes(left, right);
    }
  };

  static File Link(std::string target) { return {kPlainLink, {}, std::move(target)}; }

  [[nodiscard]] std::string ToManifest() const {
    const auto writer = NewManifestWriter();
    for (const auto& [path, directory] : directories) {
      Must(writer->AddDirectory(path, directory.traits));
      for (const auto& [name, file] : directory.files) {
        Must(writer->AddFile({name, file.traits, file.location, file.link_target}, file.pieces));
      }
    }
    for (const dataset::Object& object : objects) Must(writer->AddObject(object));
    return FinishManifest(*writer);
  }

  std::vector<dataset::Object> objects;
  std::map<std::string, Directory, DepthFirst> directories = {{"", {}}};
};

// Has one of everything. The manifest of format 1 that the tests keep was made from it.
inline ModelTree SampleTree() {
  using Kind = dataset::Object::Kind;
  ModelTree tree;
  tree.objects = {{Kind::kPack, "packs/0.tar", "etag-0", 64 * kKiB},
                  {Kind::kCopy, "packs/1.bin", "etag-1", (2 * kMiB) + 5},
                  {Kind::kForeign, "theirs.tar", "", 10240}};
  tree.directories[""].files = {{"empty", {}}, {"link", ModelTree::Link("train/cat")}};
  const std::vector<uint64_t> pieces = {11, 22, 33};
  tree.directories["train"].files["model.bin"] = {
      .location = {1, 0, (2 * kMiB) + 5, dataset::HashOfFile(pieces)}, .pieces = pieces};
  for (uint64_t n = 0; n < 18; ++n) {
    tree.directories["train/cat"].files[fmt::format("cat_{}.jpg", n * 7)] = {
        .traits = {S_IFREG | 0644, 1000, 100, static_cast<int64_t>(1'700'000'000 + n)},
        .location = {0, 512 + (n * 1024), 100 + n, 1000 + n}};
  }
  tree.directories["train/dog"].traits = {S_IFDIR | 0700, 7, 8, -9};
  tree.directories["train-2"].files["\xff"] = {.location = {2, 512, 1, ~uint64_t{0}}};
  return tree;
}

// Makes the checksums and the end of a manifest that has lost them, or has been changed.
inline std::string SealManifest(std::string body) {
  namespace layout = dataset::layout;
  std::string checksums;
  for (size_t page = 0; page < body.size(); page += layout::kPageBytes) {
    const std::string_view bytes = std::string_view(body).substr(page, layout::kPageBytes);
    checksums += layout::BytesOf(dataset::HashOfPiece(AsBytes(bytes)));
  }
  return body.append(checksums).append(layout::kMagic);
}

inline std::string BodyOfManifest(const std::string& manifest) {
  namespace layout = dataset::layout;
  return manifest.substr(0, layout::Load<layout::Header>(manifest.data()).body_bytes);
}

}  // namespace pcache::testing
