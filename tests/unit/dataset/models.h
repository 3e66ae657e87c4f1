#pragma once

#include <random>

#include "dataset/pieces.h"
#include "support/manifests.h"

namespace pcache::dataset {

using testing::ModelTree;

inline std::string JoinNames(const std::string& directory, const std::string& name) {
  return directory.empty() ? name : directory + '/' + name;
}

// A manifest with its bytes, in a block of exactly their size so that ASan sees a read beyond.
class OpenedManifest {
 public:
  explicit OpenedManifest(std::string_view bytes)
      : bytes_(AsBytes(bytes).begin(), AsBytes(bytes).end()),
        manifest_(testing::Must(Manifest::Open(bytes_))) {}
  explicit OpenedManifest(const ModelTree& tree) : OpenedManifest(tree.ToManifest()) {}

  const Manifest& operator*() const { return *manifest_; }
  const Manifest* operator->() const { return manifest_.get(); }

 private:
  std::vector<std::byte> bytes_;
  std::unique_ptr<Manifest> manifest_;
};

// Makes trees whose names share starts and ends, and have the bytes that sort on either side of
// '/'.
class TreeMaker {
 public:
  explicit TreeMaker(uint64_t seed) : random_(seed) {}

  std::string Name() {
    static constexpr std::string_view kLetters = "\1 -.0ab\x7f\x80\xff";
    static constexpr std::array<size_t, 8> kStems = {0, 0, 0, 1, 62, 63, 127, 240};
    std::string name(kStems[random_() % kStems.size()], 'a');
    for (uint64_t more = 1 + (random_() % 4); more > 0; --more) name += kLetters[random_() % 10];
    if (random_() % 2 == 0) name += random_() % 4 == 0 ? ".json" : ".jpg";
    return layout::IsUsableName(name) ? name : "x";
  }

  ModelTree Tree(int directories, int files) {
    ModelTree tree;
    for (int n = 0; n < 1 + (files / 50); ++n) {
      tree.objects.push_back({static_cast<Object::Kind>(n % 3), Name(), Name(), kMaxFileBytes});
    }
    std::vector<std::string> paths = {""};
    for (int n = 0; n < directories; ++n) {
      const std::string path = JoinNames(paths[random_() % paths.size()], Name());
      if (path.size() > kMaxTextBytes || tree.directories.contains(path)) continue;
      tree.directories[path].traits = SomeTraits(S_IFDIR);
      paths.push_back(path);
    }
    for (int n = 0; n < files; ++n) {
      // Some directories get many, and some none.
      const std::string& directory = paths[random_() % (1 + (random_() % paths.size()))];
      const std::string name = Name();
      if (tree.directories.contains(JoinNames(directory, name))) continue;
      tree.directories[directory].files[name] = SomeFile(tree.objects.size());
    }
    return tree;
  }

 private:
  uint64_t Bits(unsigned most) { return random_() >> (63 - (random_() % most)); }

  Traits SomeTraits(uint32_t type) {
    return {type | static_cast<uint32_t>(Bits(12)), static_cast<uint32_t>(Bits(32)),
            static_cast<uint32_t>(Bits(2)), static_cast<int64_t>(Bits(64))};
  }

  ModelTree::File SomeFile(size_t objects) {
    const uint64_t kind = random_() % 16;
    if (kind == 0) return ModelTree::Link(std::string(1 + Bits(11), 't') + "/" + Name());
    ModelTree::File file{.traits = SomeTraits(S_IFREG)};
    if (kind == 1) return file;
    const uint64_t size = kind == 2 ? kPieceBytes * (1 + Bits(2)) : 1 + Bits(23);
    for (uint64_t n = PieceCount(size); n > 0; --n) file.pieces.push_back(random_());
    file.location = {static_cast<ObjectIndex>(random_() % objects), Bits(32) * 512, size,
                     HashOfFile(file.pieces)};
    return file;
  }

  std::mt19937_64 random_;
};

}  // namespace pcache::dataset
