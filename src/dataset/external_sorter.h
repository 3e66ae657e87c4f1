#pragma once

#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "base/bytes.h"
#include "base/result.h"

namespace pcache::dataset {

// Sorts any number of records by the bytes of their keys, through nameless scratch files. Records
// with equal keys keep their order. For one thread. After an error it is of no use.
class ExternalSorter {
 public:
  struct Record {
    std::string_view key;
    std::string_view value;
  };

  // It uses about `memory_bytes`, and touches the disk only when they are not enough.
  [[nodiscard]] static std::unique_ptr<ExternalSorter> Create(std::string scratch_directory,
                                                              size_t memory_bytes = 32 * kMiB);
  virtual ~ExternalSorter() = default;

  // Only before the first call of Next.
  [[nodiscard]] virtual Status Add(std::string_view key, std::string_view value) = 0;
  // The record is valid until the next call.
  [[nodiscard]] virtual Result<std::optional<Record>> Next() = 0;
};

}  // namespace pcache::dataset
