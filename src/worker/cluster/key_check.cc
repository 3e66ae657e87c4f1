#include "worker/cluster/key_check.h"

#include <algorithm>

namespace pcache::worker {

Status KeyCheck::Admit(const rpc::Payload& call) const {
  if (call.access_key.empty()) return {};
  if (std::ranges::count(view_.map()->message().revoked_keys(), call.access_key) == 0) return {};
  return Fail(Code::kDenied, "key {} has been removed; ask for a new one", call.access_key);
}

Result<rpc::Grants> KeyCheck::GrantsOf(const rpc::Payload& call) const {
  PCACHE_TRY(Admit(call));
  return rpc::Grants(secret_, call.access_key, SystemClock().NowNs());
}

Status KeyCheck::Read(const rpc::Payload& call, const pb::Blob& blob) const {
  if (call.access_key.empty()) return {};
  return PCACHE_TRY(GrantsOf(call)).CheckRead(blob);
}

Status KeyCheck::Read(const rpc::Payload& call, BlobId blob, std::string_view grant) const {
  if (call.access_key.empty()) return {};
  return PCACHE_TRY(GrantsOf(call)).CheckRead(blob, grant);
}

Status KeyCheck::Lease(const rpc::Payload& call, LeaseId lease, std::string_view grant) const {
  if (call.access_key.empty()) return {};
  return PCACHE_TRY(GrantsOf(call)).CheckLease(lease, grant);
}

}  // namespace pcache::worker
