#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "dataset/manifest.h"
#include "jobs/datasets/fold/identity.h"

// The object beside a manifest that has a stamp and a digest for each of its files, in order
// (docs/formats/dataset.md). It ends with the manifest's digest, which ties the two together.
namespace pcache::jobs::fold {

inline constexpr std::string_view kStampsMagic = "PCSTAMP1";
inline constexpr size_t kStampsRowBytes = 2 * kIdentityBytes;

class Stamps {
 public:
  // Nothing if they are of another format or manifest, which only makes a fold store more.
  [[nodiscard]] static std::optional<Stamps> Open(ByteView bytes,
                                                  const dataset::Manifest& manifest) {
    const std::string_view text = AsText(bytes);
    const uint64_t rows_bytes = manifest.file_count() * kStampsRowBytes;
    if (text.size() != kStampsMagic.size() + rows_bytes + manifest.digest().size() ||
        !text.starts_with(kStampsMagic) || !text.ends_with(manifest.digest())) {
      return std::nullopt;
    }
    return Stamps(text.substr(kStampsMagic.size(), rows_bytes));
  }

  [[nodiscard]] std::string stamp(dataset::FileIndex file) const {
    return std::string(rows_.substr(file * kStampsRowBytes, kIdentityBytes));
  }
  [[nodiscard]] std::string digest(dataset::FileIndex file) const {
    return std::string(rows_.substr((file * kStampsRowBytes) + kIdentityBytes, kIdentityBytes));
  }

 private:
  explicit Stamps(std::string_view rows) : rows_(rows) {}

  std::string_view rows_;
};

}  // namespace pcache::jobs::fold
