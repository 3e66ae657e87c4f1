#include "master/listing/packing.h"

#include <zstd.h>

#include <algorithm>
#include <memory>

namespace pcache::master {
namespace {

// A frame states its own size, and a sidecar comes from outside.
constexpr uint64_t kMaxUnpackedBytes = 256 * kMiB;

}  // namespace

std::string Pack(std::string_view magic, const rpc::Message& message,
                 std::initializer_list<size_t> sections) {
  const std::string plain = message.SerializeAsString();
  const std::unique_ptr<ZSTD_CCtx, decltype(&ZSTD_freeCCtx)> zstd(ZSTD_createCCtx(), ZSTD_freeCCtx);
  ZSTD_CCtx_setParameter(zstd.get(), ZSTD_c_compressionLevel, 1);
  ZSTD_CCtx_setParameter(zstd.get(), ZSTD_c_checksumFlag, 1);
  // Short chance matches between hashes cost more than the bytes they replace.
  ZSTD_CCtx_setParameter(zstd.get(), ZSTD_c_minMatch, 7);
  ZSTD_CCtx_setPledgedSrcSize(zstd.get(), plain.size());

  std::string packed(magic);
  packed.resize(magic.size() + ZSTD_compressBound(plain.size()) + (64 * sections.size()));
  ZSTD_outBuffer out{packed.data(), packed.size(), magic.size()};
  ZSTD_inBuffer in{plain.data(), 0, 0};
  for (const size_t section : sections) {
    in.size = std::min(in.size + section, plain.size());
    PCACHE_CHECK(ZSTD_compressStream2(zstd.get(), &out, &in, ZSTD_e_flush) == 0);
  }
  in.size = plain.size();
  PCACHE_CHECK(ZSTD_compressStream2(zstd.get(), &out, &in, ZSTD_e_end) == 0);
  packed.resize(out.pos);
  packed.shrink_to_fit();
  return packed;
}

Status Unpack(std::string_view magic, std::string_view packed, rpc::Message& message) {
  if (packed.size() < magic.size() || !packed.starts_with(magic.substr(0, magic.size() - 1))) {
    return Fail(Code::kCorrupt, "it is not in PCache's format");
  }
  if (!packed.starts_with(magic)) {
    return Fail(Code::kUnsupported, "it has format version {}; upgrade PCache",
                static_cast<uint8_t>(packed[magic.size() - 1]));
  }
  packed.remove_prefix(magic.size());
  const uint64_t size = ZSTD_getFrameContentSize(packed.data(), packed.size());
  if (size > kMaxUnpackedBytes) return Fail(Code::kCorrupt, "its header is damaged");
  std::string plain(size, '\0');
  if (ZSTD_decompress(plain.data(), size, packed.data(), packed.size()) != size ||
      !message.ParseFromString(plain)) {
    return Fail(Code::kCorrupt, "its contents are damaged");
  }
  return {};
}

}  // namespace pcache::master
