#pragma once

#include <atomic>
#include <memory>
#include <string>

#include "base/ids.h"
#include "base/trace.h"
#include "origin/origin.h"
#include "worker/eviction.h"

namespace pcache::worker {

// The object that a blob can be fetched from, and on what terms someone wants it.
struct Source {
  BlobId id;
  uint64_t size = 0;
  LinkId link = 0;
  std::string key;  // Empty for a blob that only other workers have.
  std::string version;

  // These are for another node's request; see ReadBlobRequest.
  bool relayed = false;
  uint32_t max_hops = UINT32_MAX;
  uint64_t wanted_end = 0;
};

using SourcePtr = std::shared_ptr<const Source>;

// How a stretch of a blob is to be fetched.
struct Route {
  uint64_t end = UINT64_MAX;  // Where the stretch ends.
  // It may wait for other workers' fetches that have fewer. With none it waits for nobody's.
  uint32_t hops = 0;
  Tenure tenure = Tenure::kOwn;
};

// Where the bytes come from that the cache lacks: on one node, the origin. Thread-safe.
class Supplier {
 public:
  using Sink = origin::Origin::Sink;

  explicit Supplier(origin::Resolver origins) : origins_(std::move(origins)) {}
  virtual ~Supplier() = default;

  // Whether the cache may be filled with this blob though it has no key.
  [[nodiscard]] virtual bool OffersKeyless(BlobId /*id*/) const { return false; }

  // For the stretch that begins at `offset`. Does not block.
  [[nodiscard]] virtual Route Plan(const Source& /*source*/, uint64_t /*offset*/) { return {}; }

  // As Origin::Read, for a range within one stretch.
  [[nodiscard]] virtual Status Read(const Source& source, const Route& /*route*/, ByteRange range,
                                    const Sink& sink) {
    const InHop hop(Hop::kOrigin);
    const auto origin = PCACHE_TRY(origins_(source.link));
    return origin->Read(source.key, source.version, range, [&](ByteView bytes) {
      origin_bytes_ += bytes.size();
      return sink(bytes);
    });
  }

  [[nodiscard]] uint64_t origin_bytes() const { return origin_bytes_; }

 private:
  const origin::Resolver origins_;
  std::atomic<uint64_t> origin_bytes_ = 0;
};

}  // namespace pcache::worker
