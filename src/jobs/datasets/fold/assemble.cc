#include "jobs/datasets/fold/assemble.h"

#include <sys/stat.h>

#include "base/slash_path.h"
#include "jobs/datasets/fold/stamps.h"

namespace pcache::jobs::fold {
namespace {

class Assembler {
 public:
  Assembler(dataset::ManifestWriter& writer, dataset::Spool& stamps, const Holdings& holdings)
      : writer_(writer), stamps_(stamps), holdings_(holdings) {}

  Status AddFile(const Item& item, const pb::FoldPlace& place) {
    dataset::File file{.name = std::string(LastName(item.path)),
                       .traits = item.traits(),
                       .link_target = item.node.link_target()};
    const std::span<const uint64_t> pieces(place.pieces().data(), place.pieces().size());
    // Even for an empty file, whose member may be all that its pack has.
    const dataset::ObjectIndex object =
        place.object() == 0 ? 0 : PCACHE_TRY(IndexOf(place.object()));
    if (place.size() > 0) file.location = {object, place.offset(), place.size()};
    if (S_ISREG(file.traits.mode)) file.location.hash = dataset::HashOfFile(pieces);
    PCACHE_TRY(writer_.AddFile(file, pieces.size() > 1 ? pieces : pieces.first(0)));

    std::string row = place.stamp() + place.digest();
    row.resize(kStampsRowBytes);  // A symbolic link's is zeros.
    stamps_.Append(row);
    return stamps_.status();
  }

  [[nodiscard]] uint64_t added_bytes() const { return added_bytes_; }

 private:
  // The manifest names only the objects that it needs, in the order that it first does.
  Result<dataset::ObjectIndex> IndexOf(uint64_t number) {
    if (number >= indexes_.size()) indexes_.resize(number + 1);
    std::optional<dataset::ObjectIndex>& index = indexes_[number];
    if (index) return *index;
    const dataset::Object object = PCACHE_TRY(holdings_.GetObject(number));
    if (!holdings_.IsInherited(number)) added_bytes_ += object.size;
    return index.emplace(PCACHE_TRY(writer_.AddObject(object)));
  }

  dataset::ManifestWriter& writer_;
  dataset::Spool& stamps_;
  const Holdings& holdings_;
  std::vector<std::optional<dataset::ObjectIndex>> indexes_;
  uint64_t added_bytes_ = 0;
};

}  // namespace

Result<Draft::Contents> Assemble(const std::string& scratch_directory, const SortedTable& inventory,
                                 const SortedTable& places, const Holdings& holdings) {
  const auto writer = PCACHE_TRY(dataset::ManifestWriter::Create(scratch_directory));
  dataset::Spool stamps(scratch_directory);
  stamps.Append(kStampsMagic);
  Assembler assembler(*writer, stamps, holdings);
  SortedTable::Cursor items(inventory);
  SortedTable::Cursor their_places(places);
  while (const auto item = PCACHE_TRY(NextItem(items))) {
    if (S_ISDIR(item->node.mode())) {
      PCACHE_TRY(writer->AddDirectory(item->path, item->traits()));
    } else {
      PCACHE_TRY(assembler.AddFile(*item, PCACHE_TRY(NextPlace(their_places, *item))));
    }
  }
  Draft::Contents contents{.manifest = PCACHE_TRY(writer->Finish())};
  stamps.Append(contents.manifest.digest);
  contents.stamps = PCACHE_TRY(std::move(stamps).TakeFile());
  contents.added_bytes = assembler.added_bytes();
  return contents;
}

}  // namespace pcache::jobs::fold
