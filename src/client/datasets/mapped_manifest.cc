#include "client/datasets/mapped_manifest.h"

#include <algorithm>
#include <array>

#include "client/datasets/mapping.h"

namespace pcache::client {
namespace {

// A manifest that is damaged in the origin too is not fetched for every call.
constexpr Duration kManifestMendingPause = 5s;
constexpr std::array kWholeManifest = {ObjectRange{.object = kManifestObject}};

Result<std::unique_ptr<Mapping>> CopyManifest(Supply& supply, uint64_t size) {
  std::unique_ptr<Mapping> copy = PCACHE_TRY(Mapping::Blank(size));
  if (size >= kMinLentBytes) supply.ReadAhead(kWholeManifest, pb::ANYWHERE);
  PCACHE_TRY(supply.Read(kManifestObject, 0, copy->room()));
  return copy;
}

// The worker finds damage to its disk as it reads, but not a copy that was bad when it came.
Result<std::unique_ptr<Mapping>> CopyManifestAfresh(Supply& supply, uint64_t size) {
  std::ignore = supply.Evict(kManifestObject);  // A key may not.
  return CopyManifest(supply, size);
}

Result<std::unique_ptr<Mapping>> MapOrCopyManifest(Supply& supply, uint64_t size) {
  auto lent = supply.Borrow(kManifestObject, Lend::kAlways);
  if (!lent && supply.WarmHere(kWholeManifest))
    lent = supply.Borrow(kManifestObject, Lend::kAlways);
  if (lent) {
    if (auto mapping = Mapping::OfFile((*lent)->fd(), size)) return mapping;
  }
  return CopyManifest(supply, size);
}

class MendingManifest final : public dataset::Manifest {
 public:
  MendingManifest(Supply& supply, std::unique_ptr<Mapping> bytes, std::unique_ptr<Manifest> inner)
      : supply_(supply), bytes_(std::move(bytes)), inner_(std::move(inner)) {}

  [[nodiscard]] uint64_t file_count() const override { return inner_->file_count(); }
  [[nodiscard]] uint64_t symlink_count() const override { return inner_->symlink_count(); }
  [[nodiscard]] uint64_t directory_count() const override { return inner_->directory_count(); }
  [[nodiscard]] dataset::ObjectIndex object_count() const override {
    return inner_->object_count();
  }
  [[nodiscard]] uint64_t total_bytes() const override { return inner_->total_bytes(); }
  [[nodiscard]] std::string_view digest() const override { return inner_->digest(); }
  [[nodiscard]] bool is_public() const override { return inner_->is_public(); }

  Result<dataset::Object> GetObject(dataset::ObjectIndex index) const override {
    return Ask(&Manifest::GetObject, index);
  }
  Result<dataset::Directory> GetDirectory(dataset::DirectoryIndex index) const override {
    return Ask(&Manifest::GetDirectory, index);
  }
  Result<dataset::File> GetFile(dataset::FileIndex index) const override {
    return Ask(&Manifest::GetFile, index);
  }
  Result<dataset::Location> Locate(dataset::FileIndex index) const override {
    return Ask(&Manifest::Locate, index);
  }
  Result<uint64_t> GetPieceHash(dataset::FileIndex index, uint64_t piece) const override {
    return Ask(&Manifest::GetPieceHash, index, piece);
  }
  Result<dataset::DirectoryIndex> DirectoryOf(dataset::FileIndex index) const override {
    return Ask(&Manifest::DirectoryOf, index);
  }
  Result<std::string> PathOf(dataset::FileIndex index) const override {
    return Ask(&Manifest::PathOf, index);
  }
  Result<std::optional<dataset::Entry>> Lookup(dataset::DirectoryIndex directory,
                                               std::string_view name) const override {
    return Ask(&Manifest::Lookup, directory, name);
  }
  Result<std::optional<dataset::Entry>> Find(std::string_view path) const override {
    return Ask(&Manifest::Find, path);
  }
  Result<std::vector<dataset::Child>> List(dataset::DirectoryIndex directory,
                                           std::string_view after, size_t limit) const override {
    return Ask(&Manifest::List, directory, after, limit);
  }
  Status CheckAll() const override { return Ask(&Manifest::CheckAll); }

 private:
  // A page is checked only once, so an answer is worthless if any has been lost since, even if
  // another thread has mended that meanwhile.
  template <typename Answer, typename... Args>
  Answer Ask(Answer (Manifest::*method)(Args...) const, Args... args) const {
    const uint32_t mendings = mendings_;
    Answer answer = (*inner_.*method)(args...);
    if (!Is(answer, Code::kCorrupt) && !bytes_->has_lost_pages() && mendings % 2 == 0 &&
        mendings_ == mendings) {
      return answer;
    }
    PCACHE_TRY(Mend());
    return (*inner_.*method)(args...);
  }

  Status Mend() const {
    const std::scoped_lock lock(mutex_);
    if (Now() < mend_at_ && !bytes_->has_lost_pages()) return {};
    auto copy = PCACHE_TRY(CopyManifestAfresh(supply_, bytes_->bytes().size()));
    // Pages that have passed their check are not checked again, so the whole copy must be sound.
    Status sound = [&]() -> Status {
      return PCACHE_TRY(Manifest::Open(copy->bytes()))->CheckAll();
    }();
    if (sound) {
      ++mendings_;
      sound = bytes_->ReplaceWith(std::move(copy));
      ++mendings_;
    }
    mend_at_ = Now() + kManifestMendingPause;
    return sound;
  }

  Supply& supply_;
  const std::unique_ptr<Mapping> bytes_;
  const std::unique_ptr<Manifest> inner_;
  mutable std::atomic<uint32_t> mendings_ = 0;  // Odd during one.
  mutable std::mutex mutex_;
  mutable Instant mend_at_;  // Guarded by mutex_.
};

}  // namespace

Result<std::unique_ptr<dataset::Manifest>> LoadManifest(Supply& supply, uint64_t size,
                                                        bool may_map) {
  if (size == 0) return Fail(Code::kCorrupt, "the manifest is empty");
  const bool maps = may_map && size >= kMinLentBytes;
  auto bytes = PCACHE_TRY(maps ? MapOrCopyManifest(supply, size) : CopyManifest(supply, size));
  auto opened = dataset::Manifest::Open(bytes->bytes());
  if (!opened) {
    bytes = PCACHE_TRY(CopyManifestAfresh(supply, size));
    opened = dataset::Manifest::Open(bytes->bytes());
  }
  std::unique_ptr<dataset::Manifest> inner = PCACHE_TRY(std::move(opened));
  return std::make_unique<MendingManifest>(supply, std::move(bytes), std::move(inner));
}

}  // namespace pcache::client
