#pragma once

#include <string>

#include "cluster/view.h"
#include "rpc/grant.h"

namespace pcache::worker {

// Decides what the caller of a method that is open to keys may do. One who has the cluster's secret
// passes every check. Refusals are kDenied. Thread-safe.
class KeyCheck {
 public:
  // `view` must outlive it.
  KeyCheck(cluster::View& view, std::string secret) : view_(view), secret_(std::move(secret)) {}

  // Only that the key is not revoked, which the others check too.
  [[nodiscard]] Status Admit(const rpc::Payload& call) const;
  [[nodiscard]] Status Read(const rpc::Payload& call, const pb::Blob& blob) const;
  [[nodiscard]] Status Read(const rpc::Payload& call, BlobId blob, std::string_view grant) const;
  [[nodiscard]] Status Lease(const rpc::Payload& call, LeaseId lease, std::string_view grant) const;

 private:
  [[nodiscard]] Result<rpc::Grants> GrantsOf(const rpc::Payload& call) const;

  cluster::View& view_;
  const std::string secret_;
};

}  // namespace pcache::worker
