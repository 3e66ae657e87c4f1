#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "dataset/layout/layout.h"
#include "dataset/spool.h"

// Write what NumberTable and StringTable read.
namespace pcache::dataset::layout {

// The spools that make up one section, in order.
using SectionParts = std::vector<const Spool*>;

class NumberTableWriter {
 public:
  NumberTableWriter(const std::string& scratch_directory, size_t columns)
      : columns_(columns), headers_(scratch_directory), rows_(scratch_directory) {}

  template <typename Row>
  void Add(const Row& row) {
    AddValues(std::bit_cast<std::array<uint64_t, kColumns<Row>>>(row));
  }

  [[nodiscard]] SectionParts Finish();

 private:
  void AddValues(std::span<const uint64_t> row);
  void WriteBlock();

  size_t columns_;
  std::vector<uint64_t> block_;  // Row after row.
  Spool headers_;
  Spool rows_;
};

class StringTableWriter {
 public:
  explicit StringTableWriter(const std::string& scratch_directory)
      : text_(scratch_directory), starts_(scratch_directory, 1) {}

  // Of at most kMaxTextBytes.
  void Add(std::string_view text);

  [[nodiscard]] const std::string& last() const { return last_; }
  [[nodiscard]] const Status& status() const { return text_.status(); }

  // The text's section, and the index's.
  [[nodiscard]] std::array<SectionParts, 2> Finish();

 private:
  void AddDifference(std::string_view text);
  void AddLength(size_t length);

  Spool text_;
  NumberTableWriter starts_;
  uint64_t count_ = 0;
  std::string last_;
  size_t suffix_ = 0;
};

// Makes the manifest's file. Fills in the header's magic and sizes.
[[nodiscard]] Result<UniqueFd> Assemble(const std::string& scratch_directory, Header& header,
                                        std::span<const SectionParts, kSectionCount> sections);

// Of the file that has this header.
[[nodiscard]] uint64_t SizeOfFile(const Header& header);

}  // namespace pcache::dataset::layout
