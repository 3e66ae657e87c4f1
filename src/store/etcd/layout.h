#pragma once

#include <optional>
#include <string>

#include "store/etcd/etcd.pb.h"
#include "store/store.h"

namespace pcache::store::etcd {

// The head key as one revision of etcd has it. Every commit writes it, so it tells where the store
// stands even if etcd holds other keys too.
struct Head {
  Revision revision = 0;  // 0 if there is no head.
  Revision created = 0;
  uint64_t nonce = 0;  // Tells apart two histories that reached the same revision.

  bool operator==(const Head&) const = default;
};

// Fails with kUnsupported unless `record` is a head in this version's format.
[[nodiscard]] Result<pb::Head> ParseHead(const pb::KeyValue& record);

// How one store is spelled in etcd's keys and requests. See docs/formats/etcd.md.
class Layout {
 public:
  explicit Layout(std::string_view prefix);

  // All of the store's keys in etcd, the head included, are in [begin(), end()).
  [[nodiscard]] const std::string& begin() const { return data_; }
  [[nodiscard]] std::string end() const { return head_ + '\0'; }
  [[nodiscard]] const std::string& head() const { return head_; }
  // The store's key, if `etcd_key` holds one.
  [[nodiscard]] std::optional<std::string> KeyOf(std::string_view etcd_key) const;

  // Writes the first head, unless there is one.
  [[nodiscard]] pb::TxnRequest Creation(uint64_t nonce) const;
  // Fails in etcd, as a conflict does, unless the head there is the one `created` at that revision.
  [[nodiscard]] pb::TxnRequest Encode(const Commit& commit, Revision created, uint64_t nonce) const;
  // For a commit whose conditions hold at `revision`. Fails unless the store is still there.
  [[nodiscard]] pb::TxnRequest EncodeAt(Revision revision, const Commit& commit, Revision created,
                                        uint64_t nonce) const;

 private:
  void AddMutations(pb::TxnRequest& request, const Commit& commit, uint64_t nonce) const;
  void RequireHead(pb::TxnRequest& request, Revision created) const;
  void PutHead(pb::TxnRequest& request, pb::Head head, uint64_t nonce) const;

  std::string data_;
  std::string head_;
};

}  // namespace pcache::store::etcd
