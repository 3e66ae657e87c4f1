#pragma once

#include <array>
#include <optional>
#include <string>
#include <string_view>

#include "dataset/layout/number_table.h"

namespace pcache::dataset::layout {

// Reads strings that are stored in groups: the first whole, and each other as what it does not
// share with the start and the end of the one before. Whatever fails has met damage.
class StringTable {
 public:
  // Decodes one string after another, in place.
  class Cursor {
   public:
    explicit Cursor(const StringTable& table) : table_(table) {}

    // Cheapest for the string after the current one.
    [[nodiscard]] bool MoveTo(uint64_t index);
    // To the first string not less than `key` among [first, end), which are sorted. Gives its
    // index, or `end`, and then stands nowhere in particular.
    [[nodiscard]] std::optional<uint64_t> Seek(uint64_t first, uint64_t end, std::string_view key);

    [[nodiscard]] std::string_view text() const { return {text_.data(), length_}; }

   private:
    [[nodiscard]] bool StartGroup(uint64_t group);
    [[nodiscard]] bool Advance();

    const StringTable& table_;
    std::optional<uint64_t> index_;
    const uint8_t* next_ = nullptr;  // With `end_`, what is left of the group.
    const uint8_t* end_ = nullptr;
    size_t length_ = 0;
    size_t suffix_ = 0;
    std::array<char, kMaxTextBytes> text_;
  };

  StringTable(Region text, Region index, uint64_t count)
      : text_(text), starts_(index, CountOfParts(count, kStringsPerGroup) + 1), count_(count) {}

  // Whether there is room for that many. Nothing else may be used unless so.
  [[nodiscard]] bool IsPlausible() const { return count_ <= text_.size() && starts_.IsPlausible(); }

  [[nodiscard]] std::optional<std::string> Get(uint64_t index) const;

 private:
  [[nodiscard]] std::optional<std::string_view> FirstOf(uint64_t group) const;

  Region text_;
  NumberTable<NumberRow> starts_;  // Of each group, and then the end of the last.
  uint64_t count_;
};

}  // namespace pcache::dataset::layout
