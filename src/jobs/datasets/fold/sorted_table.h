#pragma once

#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "dataset/external_sorter.h"
#include "dataset/spool.h"

namespace pcache::jobs::fold {

// A map of any size that is filled in any order, sealed, and then read. It lives in a scratch file,
// with one key in memory for each block of that. Add and Find are thread-safe.
class SortedTable {
 public:
  struct Row {
    std::string key;
    std::string value;
  };

  // Goes through a sealed table in byte order of its keys.
  class Cursor {
   public:
    explicit Cursor(const SortedTable& table) : table_(table) {}
    [[nodiscard]] Result<std::optional<Row>> Next();

   private:
    const SortedTable& table_;
    size_t next_block_ = 0;
    std::string block_;
    size_t position_ = 0;
  };

  SortedTable(const std::string& scratch_directory, uint64_t memory_bytes);

  // Of several values for one key, the first stays.
  [[nodiscard]] Status Add(std::string_view key, std::string_view value);
  [[nodiscard]] Status Seal();
  [[nodiscard]] Result<std::optional<std::string>> Find(std::string_view key) const;

 private:
  struct Block {
    std::string first_key;
    ByteRange range;
  };

  [[nodiscard]] Result<std::string> Load(const Block& block) const;

  std::mutex mutex_;
  std::unique_ptr<dataset::ExternalSorter> sorter_;  // Guarded by mutex_. Null once sealed.
  dataset::Spool file_;
  std::vector<Block> blocks_;
};

// Parses a message that this process wrote to a table.
template <typename Message>
[[nodiscard]] Result<Message> ParseRow(const std::string& value) {
  Message message;
  if (message.ParseFromString(value)) return message;
  return Fail(Code::kCorrupt, "a scratch file is damaged");
}

}  // namespace pcache::jobs::fold
