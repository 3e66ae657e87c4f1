#include "client/datasets/files.h"

#include <algorithm>

#include "client/read_ahead.h"

namespace pcache::client {
namespace {

// As for any other file. The worker fetches no more of it than it has room for.
constexpr uint64_t kMaxBytesAheadInObject = 256 * kMiB;

// A stretch of one object, as a read-only file with read-ahead.
class Stretch : public File {
 public:
  Stretch(VersionReader& version, const dataset::Location& location, const Attributes& attributes,
          std::shared_ptr<const void> owner)
      : owner_(std::move(owner)), version_(version), location_(location), attributes_(attributes) {}

  Result<size_t> Read(uint64_t offset, ByteBuffer out) final {
    if (offset >= location_.size || out.empty()) return 0;
    out = out.first(std::min<uint64_t>(out.size(), location_.size - offset));
    PCACHE_TRY(Fill(offset, out));
    return out.size();
  }

  Status Write(uint64_t /*offset*/, ByteView /*bytes*/) final { return DatasetsAreReadOnly(); }
  Status Truncate(uint64_t /*size*/) final { return DatasetsAreReadOnly(); }
  Status Extend(uint64_t /*size*/) final { return DatasetsAreReadOnly(); }
  Status PunchHole(ByteRange /*range*/) final { return DatasetsAreReadOnly(); }
  Status Flush() final { return {}; }
  Status Sync() final { return {}; }
  Result<Attributes> GetAttributes() final { return attributes_; }
  Result<uint64_t> Seek(uint64_t offset, bool data) final {
    return data ? std::min(offset, location_.size) : location_.size;
  }

 protected:
  [[nodiscard]] virtual Status Fill(uint64_t offset, ByteBuffer out) = 0;

  void FetchAheadOf(ByteRange read) {
    std::unique_lock lock(mutex_);
    const std::optional<ByteRange> ahead = read_ahead_.Observe(read, location_.size);
    const uint64_t window = read_ahead_.window();
    lock.unlock();
    if (!ahead) return;
    const ObjectRange range{location_.object, {location_.offset + ahead->offset, ahead->length}};
    version_.supply().ReadAhead({&range, 1}, pb::ANYWHERE, window);
  }

  [[nodiscard]] VersionReader& version() const { return version_; }
  [[nodiscard]] const dataset::Location& location() const { return location_; }

 private:
  const std::shared_ptr<const void> owner_;
  VersionReader& version_;
  const dataset::Location location_;
  const Attributes attributes_;
  std::mutex mutex_;
  ReadAhead read_ahead_{kMaxBytesAheadInObject};  // Guarded by mutex_.
};

class VersionFile final : public Stretch {
 public:
  VersionFile(VersionReader& version, dataset::FileIndex index, const dataset::File& file,
              std::shared_ptr<const void> owner)
      : Stretch(version, file.location, AttributesOf(version.record().id(), file),
                std::move(owner)),
        index_(index) {}

  Result<std::unique_ptr<Descriptor>> Borrow(Lend lend) override {
    return version().passthrough().Borrow(index_, lend);
  }

 private:
  Status Fill(uint64_t offset, ByteBuffer out) override {
    if (location().size > dataset::kPieceBytes && !version().IsMapped(location().object)) {
      FetchAheadOf({offset, out.size()});
    }
    return version().ReadRange(index_, location(), offset, out);
  }

  const dataset::FileIndex index_;
};

class StoredObject final : public Stretch {
 public:
  using Stretch::Stretch;

  Result<std::unique_ptr<Descriptor>> Borrow(Lend /*lend*/) override {
    return version().supply().Borrow(location().object,
                                     Lend::kAlways);  // It is there to be mapped.
  }

 private:
  Status Fill(uint64_t offset, ByteBuffer out) override {
    FetchAheadOf({offset, out.size()});
    return version().supply().Read(location().object, offset, out);
  }
};

}  // namespace

Result<std::unique_ptr<File>> OpenVersionFile(VersionReader& version, dataset::FileIndex file,
                                              std::shared_ptr<const void> owner) {
  const dataset::File found = PCACHE_TRY(version.manifest().GetFile(file));
  if (!S_ISREG(found.traits.mode)) {
    return Fail(Code::kInvalid, "'{}' is not a regular file", found.name);
  }
  return std::make_unique<VersionFile>(version, file, found, std::move(owner));
}

std::unique_ptr<File> OpenStoredObject(VersionReader& version, dataset::ObjectIndex object,
                                       const Attributes& attributes,
                                       std::shared_ptr<const void> owner) {
  const dataset::Location whole{.object = object, .size = attributes.size};
  return std::make_unique<StoredObject>(version, whole, attributes, std::move(owner));
}

Attributes AttributesOf(uint64_t data_version, const dataset::Traits& traits, uint64_t size) {
  const timespec time{.tv_sec = traits.mtime_seconds};
  return {.mode = traits.mode,
          .uid = traits.uid,
          .gid = traits.gid,
          .nlink = 1,
          .size = size,
          .data_bytes = S_ISREG(traits.mode) ? size : 0,
          .atime = time,
          .mtime = time,
          .ctime = time,
          .data_version = data_version};
}

Attributes AttributesOf(uint64_t version_id, const dataset::File& file) {
  const bool is_link = S_ISLNK(file.traits.mode);
  return AttributesOf(version_id + file.location.hash, file.traits,
                      is_link ? file.link_target.size() : file.location.size);
}

std::unexpected<Error> DatasetsAreReadOnly() {
  return Fail(Code::kReadOnly,
              "datasets cannot be changed; 'pcache dataset create' adds a version");
}

}  // namespace pcache::client
