#include "rpc/grant.h"

#include <algorithm>

#include "base/written_blob.h"
#include "rpc/content.h"
#include "rpc/credential.h"

// A grant is its expiry, a seal over the blob's id or the lease and, for a base, one more over the
// object.
namespace pcache::rpc {
namespace {

constexpr size_t kExpiryBytes = 8;
constexpr size_t kSealBytes = 16;

std::string ObjectSubject(const pb::Blob& blob) {
  return blob.id() + BigEndian(blob.size()) + BigEndian(blob.link()) +
         BigEndian(blob.key().size()) + blob.key() + blob.version();
}

}  // namespace

std::string Grants::Expiry() const {
  return BigEndian(static_cast<uint64_t>(now_ns_ + kGrantLifetime.count()));
}

std::string Grants::Seal(std::string_view purpose, std::string_view expiry,
                         std::string_view subject) const {
  const std::string data =
      BigEndian(access_key_.size()).append(access_key_).append(expiry).append(subject);
  return Sign(secret_, purpose, data).substr(0, kSealBytes);
}

void Grants::Issue(pb::Content& content) const {
  const std::string expiry = Expiry();
  if (content.has_base()) {
    pb::Blob& base = *content.mutable_base();
    base.set_grant(expiry + Seal("blob", expiry, base.id()) +
                   Seal("object", expiry, ObjectSubject(base)));
  }
  // In order of id, for GrantIn.
  for (const BlobId blob : AllBlobs(content)) {
    if (blob == BlobId::FromBytes(content.base().id())) continue;
    pb::Blob& granted = *content.add_granted();
    granted.set_id(blob.bytes());
    granted.set_grant(expiry + Seal("blob", expiry, granted.id()));
  }
}

std::string Grants::IssueForLease(LeaseId lease) const {
  const std::string expiry = Expiry();
  return expiry + Seal("lease", expiry, BigEndian(lease));
}

Status Grants::Check(std::string_view grant, size_t seal_offset, std::string_view purpose,
                     std::string_view subject) const {
  const std::string_view expiry = grant.substr(0, kExpiryBytes);
  if (grant.size() < seal_offset + kSealBytes ||
      !SecretsEqual(grant.substr(seal_offset, kSealBytes), Seal(purpose, expiry, subject))) {
    return Fail(Code::kDenied, "this key has no grant for that {}", purpose);
  }
  if (std::cmp_less(FromBigEndian(expiry), now_ns_)) {
    return Fail(Code::kDenied, "this key's grant has expired; it cannot have reached a master");
  }
  return {};
}

Status Grants::CheckRead(BlobId blob, std::string_view grant) const {
  Status own = Check(grant, kExpiryBytes, "blob", blob.bytes());
  return own || CheckLease(WriterOf(blob), grant) ? Status() : own;
}

Status Grants::CheckRead(const pb::Blob& blob) const {
  if (blob.key().empty()) return CheckRead(BlobId::FromBytes(blob.id()), blob.grant());
  return Check(blob.grant(), kExpiryBytes + kSealBytes, "object", ObjectSubject(blob));
}

Status Grants::CheckLease(LeaseId lease, std::string_view grant) const {
  return Check(grant, kExpiryBytes, "lease", BigEndian(lease));
}

std::string_view GrantIn(const pb::Content& content, BlobId blob) {
  if (content.granted().empty() && content.base().grant().empty()) return {};
  const std::string id = blob.bytes();
  if (content.base().id() == id) return content.base().grant();
  const auto found = std::lower_bound(
      content.granted().begin(), content.granted().end(), id,
      [](const pb::Blob& granted, const std::string& wanted) { return granted.id() < wanted; });
  if (found == content.granted().end() || found->id() != id) return {};
  return found->grant();
}

}  // namespace pcache::rpc
