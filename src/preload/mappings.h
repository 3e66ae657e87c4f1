#pragma once

#include <string_view>

#include "preload/slot_table.h"
#include "preload/version.h"

// The manifests and packs that this process has mapped. A mapping keeps its file in the cache and
// its mount busy, so they are bounded, and given back when they fall idle.
namespace pcache::preload {

// Counts towards the process's bound for as long as it lives.
class Pack {
 public:
  explicit Pack(Mapping mapping);
  Pack(Pack&&) = default;
  ~Pack();

  [[nodiscard]] ByteView bytes() const { return mapping_.bytes(); }

 private:
  Mapping mapping_;
};

struct PackId {
  FileId version;
  dataset::ObjectIndex index = 0;

  [[nodiscard]] uint64_t Hash() const { return version.Hash() + index; }
  bool operator==(const PackId&) const = default;
};

using VersionTable = SlotTable<FileId, Version, 64>;
// A process gets 65,530 mappings by default.
using PackTable = SlotTable<PackId, Pack, 16384>;

// As Version::Load.
[[nodiscard]] VersionTable::Hold FindVersion(const FileId& top, std::string_view path, int64_t now);
// Nothing unless this node has all of the pack, and there is room to map it. Its size is the
// manifest's.
[[nodiscard]] PackTable::Hold FindPack(const Version& version, dataset::ObjectIndex index,
                                       int64_t now);

// There is no thread to do this, so every open does. It nearly always returns at once.
void GiveBackIdleMappings();

}  // namespace pcache::preload
