#pragma once

#include <string>
#include <vector>

#include "base/result.h"
#include "proto/meta.pb.h"

namespace pcache::master {

// The origin moves on after a backup is made, and what the store was about to delete may be wanted
// there by now. This takes such plans out of a backup's pages.
class Disarmer {
 public:
  [[nodiscard]] Status Disarm(pb::DumpPage& page);

  [[nodiscard]] uint64_t deletions() const { return deletions_; }
  // The paths, each within its link, and the datasets that had a --delete-after.
  [[nodiscard]] const std::vector<std::string>& expiries() const { return expiries_; }

 private:
  // Says whether the record stays.
  Result<bool> DisarmRecord(std::string_view key, std::string& value);

  uint64_t deletions_ = 0;
  std::vector<std::string> expiries_;
};

}  // namespace pcache::master
