#pragma once

#include <atomic>
#include <map>
#include <memory>
#include <mutex>

#include "base/lru_cache.h"
#include "client/datasets/loader.h"
#include "client/datasets/passthrough.h"
#include "client/datasets/version.h"

namespace pcache::client {

// The Version, with the parts showing that its files and the tree build on.
class VersionReader final : public Version {
 public:
  using Bytes = std::shared_ptr<const std::byte[]>;

  // As OpenVersion.
  [[nodiscard]] static Result<std::unique_ptr<VersionReader>> Load(rpc::Channel& master,
                                                                   rpc::Channel& worker,
                                                                   std::string_view reference,
                                                                   const VersionOptions& options);

  [[nodiscard]] const pb::DatasetVersion& record() const override { return record_; }
  [[nodiscard]] const dataset::Manifest& manifest() const override { return *manifest_; }
  Status ReadBatch(std::span<const Wanted> files) override;
  Result<std::unique_ptr<File>> Open(dataset::FileIndex file) override;
  Status Prefetch(std::span<const dataset::ObjectIndex> objects) override;

  // Any range of a file, which has to lie inside it. The pieces at its ends are read whole, and
  // kept a while for the next read.
  [[nodiscard]] Status ReadRange(dataset::FileIndex file, const dataset::Location& location,
                                 uint64_t offset, ByteBuffer out);
  [[nodiscard]] bool IsMapped(dataset::ObjectIndex object);

  [[nodiscard]] Supply& supply() { return supply_; }
  [[nodiscard]] Passthrough& passthrough() { return *passthrough_; }

 private:
  // A large file that is read by ranges goes the way of any other file, where read-ahead puts it.
  enum class Way : uint8_t { kBatch, kStream };
  using PieceKey = std::pair<dataset::FileIndex, uint64_t>;
  struct PieceKeyHash {
    size_t operator()(const PieceKey& key) const { return (key.first << 20) ^ key.second; }
  };

  VersionReader(rpc::Channel& master, rpc::Channel& worker, pb::DatasetVersion record);

  // `out` has room for the whole piece, or more.
  [[nodiscard]] Result<Piece> PieceOf(dataset::FileIndex file, const dataset::Location& location,
                                      uint64_t number, ByteBuffer out) const;
  [[nodiscard]] Result<Bytes> KeptPiece(dataset::FileIndex file, const dataset::Location& location,
                                        uint64_t number, Way way);

  [[nodiscard]] Status Read(std::vector<Piece> pieces, Way way);
  // These two leave the pieces that they did not fill with the right bytes.
  void CopyMapped(std::vector<Piece>& pieces);
  [[nodiscard]] Status AskWorkers(std::vector<Piece>& pieces, Way way, pb::Reach reach);
  // Returns whether there was any to evict.
  bool EvictDamaged(std::span<const Piece> pieces);
  [[nodiscard]] std::string Describe(dataset::FileIndex file) const;

  void NoteReading(size_t pieces);

  rpc::Channel& master_;
  std::atomic<size_t> pieces_read_ = 0;  // Until the master has been told.

  // Each uses those above it.
  const pb::DatasetVersion record_;
  Objects objects_;
  Supply supply_;
  std::unique_ptr<dataset::Manifest> manifest_;
  std::optional<LocalObjects> local_;
  std::optional<Loader> loader_;
  std::optional<Passthrough> passthrough_;

  std::mutex mutex_;  // Guards the two below.
  LruCache<PieceKey, Bytes, PieceKeyHash> kept_;
  std::map<dataset::ObjectIndex, Instant> evicted_at_;
};

}  // namespace pcache::client
