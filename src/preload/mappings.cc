#include "preload/mappings.h"

#include <atomic>

#include "dataset/names.h"

namespace pcache::preload {
namespace {

constexpr int64_t kIdleMilliseconds = 30'000;
constexpr int64_t kSweepMilliseconds = 1000;

constinit VersionTable versions;
constinit PackTable packs;
constinit std::atomic<uint64_t> mapped_pack_bytes = 0;
// 0 until the process has met a dataset.
constinit std::atomic<int64_t> next_sweep = 0;
// Whether a pack has been refused for lack of room since the last sweep.
constinit std::atomic<bool> crowded = false;

bool IsLocal(const ShortText& path) {
  char value = 0;
  const ShortText name(dataset::kLocalAttribute);
  return syscall(SYS_getxattr, path.c_str(), name.c_str(), &value, 1L) == 1 && value == '1';
}

std::optional<Pack> MapPack(const Version& version, dataset::ObjectIndex index) {
  const auto mappable = version.MappablePack(index);
  if (!mappable) return std::nullopt;
  const auto& [path, size] = *mappable;
  if (mapped_pack_bytes + size > version.mappable_bytes()) {
    crowded = true;
    return std::nullopt;
  }
  if (!IsLocal(path)) return std::nullopt;
  // If it turns out to be some other version's, the hashes of its files will show that.
  const auto file = Descriptor::Open(AT_FDCWD, path.c_str(), O_RDONLY);
  const std::optional<struct stat> status = StatAt(file.get(), "");
  if (!status || std::cmp_not_equal(status->st_size, size)) return std::nullopt;
  std::optional<Mapping> mapping = Mapping::Share(file, size);
  if (!mapping) return std::nullopt;
  return Pack(*std::move(mapping));
}

}  // namespace

Pack::Pack(Mapping mapping) : mapping_(std::move(mapping)) { mapped_pack_bytes += bytes().size(); }

Pack::~Pack() { mapped_pack_bytes -= bytes().size(); }

VersionTable::Hold FindVersion(const FileId& top, std::string_view path, int64_t now) {
  return versions.FindOrMake(top, now, [&] {
    int64_t never = 0;
    next_sweep.compare_exchange_strong(never, now + kSweepMilliseconds);
    return Version::Load(top, path);
  });
}

PackTable::Hold FindPack(const Version& version, dataset::ObjectIndex index, int64_t now) {
  return packs.FindOrMake({version.top(), index}, now, [&] { return MapPack(version, index); });
}

void GiveBackIdleMappings() {
  int64_t due = next_sweep.load(std::memory_order_relaxed);
  if (due == 0) return;
  const int64_t now = NowMilliseconds();
  if (now < due || !next_sweep.compare_exchange_strong(due, now + kSweepMilliseconds)) return;
  packs.DropIdle(now, crowded.exchange(false) ? PackTable::kPatience : kIdleMilliseconds);
  versions.DropIdle(now, kIdleMilliseconds);
}

}  // namespace pcache::preload
