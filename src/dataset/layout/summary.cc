#include "dataset/layout/summary.h"

#include <fmt/core.h>

#define XXH_INLINE_ALL
#include <xxhash.h>

namespace pcache::dataset::layout {

struct Summary::Hasher {
  XXH3_state_t state = {};

  void Add(std::string_view bytes) { XXH3_128bits_update(&state, bytes.data(), bytes.size()); }
};

Summary::Summary() : hasher_(std::make_unique<Hasher>()) { XXH3_128bits_reset(&hasher_->state); }

Summary::~Summary() = default;

void Summary::HashText(std::string_view text) {
  hasher_->Add(BytesOf(static_cast<uint16_t>(text.size())));
  hasher_->Add(text);
}

void Summary::AddDirectory(std::string_view path, const Traits& traits) {
  hasher_->Add("d");
  HashText(path);
  ++counts_.directories;
  if ((traits.mode & 0555) != 0555) counts_.flags &= ~kPublicFlag;
}

void Summary::AddFile(std::string_view name, const Traits& traits, uint64_t size, uint64_t hash) {
  hasher_->Add("f");
  HashText(name);
  hasher_->Add(BytesOf(std::array{size, hash}));
  ++counts_.files;
  counts_.total_bytes += size;
  if (size > kPieceBytes) counts_.pieces += CountOfParts(size, kPieceBytes);
  if ((traits.mode & 0444) != 0444) counts_.flags &= ~kPublicFlag;
}

void Summary::AddSymlink(std::string_view name, std::string_view target) {
  hasher_->Add("l");
  HashText(name);
  HashText(target);
  ++counts_.files;
  ++counts_.symlinks;
}

Header Summary::ToHeader() const {
  Header header = counts_;
  const XXH128_hash_t digest = XXH3_128bits_digest(&hasher_->state);
  fmt::format("{:016x}{:016x}", digest.high64, digest.low64)
      .copy(header.digest.data(), kDigestBytes);
  return header;
}

}  // namespace pcache::dataset::layout
