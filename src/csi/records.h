#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "base/result.h"
#include "csi/csi.pb.h"

namespace pcache::csi {

// Records that outlive the driver, a file for each.
class Records {
 public:
  explicit Records(std::string directory) : directory_(std::move(directory)) {}

  [[nodiscard]] Status Put(const std::string& name, spec::Publication record) const;
  // Fails with kNotFound, or with kUnsupported if a later version wrote it.
  [[nodiscard]] Result<spec::Publication> Get(const std::string& name) const;
  [[nodiscard]] std::vector<spec::Publication> All() const;
  void Erase(const std::string& name) const;

 private:
  [[nodiscard]] std::string FileOf(const std::string& name) const;

  const std::string directory_;
};

}  // namespace pcache::csi
