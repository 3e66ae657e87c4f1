#include "store/etcd/layout.h"

#include <algorithm>
#include <limits>

#include "base/text.h"

namespace pcache::store::etcd {
namespace {

constexpr uint32_t kHeadFormat = 1;
// etcd's revisions are signed.
constexpr Revision kLastEtcdRevision = std::numeric_limits<int64_t>::max() - 1;

}  // namespace

Result<pb::Head> ParseHead(const pb::KeyValue& record) {
  pb::Head head;
  if (!head.ParseFromString(record.value()) || head.format() == 0) {
    return Fail(Code::kUnsupported, "the key {} is another program's; choose another prefix",
                Printable(record.key()));
  }
  if (head.format() != kHeadFormat) {
    return Fail(Code::kUnsupported,
                "the store's format is {} and this PCache reads {}; use the PCache that wrote it",
                head.format(), kHeadFormat);
  }
  return head;
}

// No prefix has a colon, so the stores at "a" and "a/b" cannot meet.
Layout::Layout(std::string_view prefix)
    : data_(fmt::format("/{}/:d", prefix)), head_(fmt::format("/{}/:head", prefix)) {}

std::optional<std::string> Layout::KeyOf(std::string_view etcd_key) const {
  if (!etcd_key.starts_with(data_)) return std::nullopt;
  return std::string(etcd_key.substr(data_.size()));
}

pb::TxnRequest Layout::Creation(uint64_t nonce) const {
  pb::TxnRequest request;
  RequireHead(request, 0);
  PutHead(request, {}, nonce);
  return request;
}

pb::TxnRequest Layout::Encode(const Commit& commit, Revision created, uint64_t nonce) const {
  pb::TxnRequest request;
  RequireHead(request, created);
  for (const auto& [key, revision] : commit.keys) {
    pb::Compare& compare = *request.add_compares();
    compare.set_target(pb::Compare::MODIFIED);
    compare.set_key(data_ + key);
    compare.set_mod_revision(revision);
  }
  for (const auto& [begin, end, revision] : commit.ranges) {
    if (begin >= end) continue;
    pb::Compare& compare = *request.add_compares();
    compare.set_target(pb::Compare::MODIFIED);
    compare.set_relation(pb::Compare::LESS);
    compare.set_key(data_ + begin);
    compare.set_range_end(data_ + end);
    compare.set_mod_revision(std::min(revision, kLastEtcdRevision) + 1);
  }
  AddMutations(request, commit, nonce);
  return request;
}

pb::TxnRequest Layout::EncodeAt(Revision revision, const Commit& commit, Revision created,
                                uint64_t nonce) const {
  pb::TxnRequest request;
  RequireHead(request, created);
  pb::Compare& compare = *request.add_compares();
  compare.set_target(pb::Compare::MODIFIED);
  compare.set_key(head_);
  compare.set_mod_revision(revision);
  AddMutations(request, commit, nonce);
  return request;
}

void Layout::AddMutations(pb::TxnRequest& request, const Commit& commit, uint64_t nonce) const {
  pb::Head head;
  bool puts = false;
  for (const auto& [key, value] : commit.mutations) {
    pb::Operation& operation = *request.add_on_success();
    if (value) {
      operation.mutable_put()->set_key(data_ + key);
      operation.mutable_put()->set_value(*value);
      puts = true;
    } else {
      operation.mutable_erase()->set_key(data_ + key);
      head.add_deleted(key);
    }
  }
  // While its space alarm is up, etcd refuses a transaction that has a put at its top level.
  PutHead(puts ? request : *request.add_on_success()->mutable_nested(), std::move(head), nonce);
}

void Layout::RequireHead(pb::TxnRequest& request, Revision created) const {
  pb::Compare& compare = *request.add_compares();
  compare.set_target(pb::Compare::CREATED);
  compare.set_key(head_);
  compare.set_create_revision(created);
}

void Layout::PutHead(pb::TxnRequest& request, pb::Head head, uint64_t nonce) const {
  head.set_format(kHeadFormat);
  head.set_nonce(nonce);
  pb::Operation::Put& put = *request.add_on_success()->mutable_put();
  put.set_key(head_);
  put.set_value(head.SerializeAsString());
}

}  // namespace pcache::store::etcd
