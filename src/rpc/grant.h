#pragma once

#include <string>
#include <string_view>

#include "base/clock.h"
#include "base/ids.h"
#include "base/result.h"
#include "proto/inode.pb.h"

namespace pcache::rpc {

// Long, so that open files outlast an outage of the masters. Clients renew at half of it.
inline constexpr Duration kGrantLifetime = 12h;

// A master's signed, expiring word that one key may use one blob or lease. Blob ids can be
// computed, so a worker serves a key nothing without it. The checks fail with kDenied.
class Grants {
 public:
  // The views must outlive it.
  Grants(std::string_view cluster_secret, std::string_view access_key, int64_t now_ns)
      : secret_(cluster_secret), access_key_(access_key), now_ns_(now_ns) {}

  // Fills in the base's grant and `granted`.
  void Issue(pb::Content& content) const;
  // To write the lease's blobs, and read them back.
  [[nodiscard]] std::string IssueForLease(LeaseId lease) const;

  // The blob's own grant, or that of the lease which wrote it.
  [[nodiscard]] Status CheckRead(BlobId blob, std::string_view grant) const;
  // Also that the object named is the one granted, or a key could fill a blob from another.
  [[nodiscard]] Status CheckRead(const pb::Blob& blob) const;
  [[nodiscard]] Status CheckLease(LeaseId lease, std::string_view grant) const;

 private:
  [[nodiscard]] std::string Expiry() const;
  [[nodiscard]] std::string Seal(std::string_view purpose, std::string_view expiry,
                                 std::string_view subject) const;
  [[nodiscard]] Status Check(std::string_view grant, size_t seal_offset, std::string_view purpose,
                             std::string_view subject) const;

  std::string_view secret_;
  std::string_view access_key_;
  int64_t now_ns_;
};

// The grant that came with `content` for one of its blobs; empty if there was none.
[[nodiscard]] std::string_view GrantIn(const pb::Content& content, BlobId blob);

}  // namespace pcache::rpc
