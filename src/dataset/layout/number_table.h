#pragma once

#include <optional>
#include <utility>

#include "dataset/layout/pages.h"

namespace pcache::dataset::layout {

// Reads rows of numbers. In each block, a column takes only the bits in which its rows differ. The
// blocks' headers are together, and few enough to stay in the processor's cache, so a row chosen at
// random costs one miss.
template <typename Row>
class NumberTable {
 public:
  NumberTable(Region region, uint64_t rows)
      : region_(region),
        rows_(rows),
        rows_offset_(CountOfParts(rows, kRowsPerBlock) * kHeaderBytes) {}

  // Whether there is room for that many rows. Get may be used only if so.
  [[nodiscard]] bool IsPlausible() const {
    return CountOfParts(rows_, kRowsPerBlock) <= region_.size() / kHeaderBytes;
  }

  // Nothing if it is damaged or beyond the end.
  [[nodiscard, gnu::always_inline]] std::optional<Row> Get(uint64_t index) const {
    if (index >= rows_) return std::nullopt;
    const uint8_t* header = region_.Get(index / kRowsPerBlock * kHeaderBytes, kHeaderBytes);
    if (header == nullptr) return std::nullopt;

    uint64_t row_bits = 0;
#pragma GCC unroll 8
    for (size_t column = 0; column < kColumns<Row>; ++column) {
      if (header[kWidths + column] > 64 || header[kShifts + column] > 63) return std::nullopt;
      row_bits += header[kWidths + column];
    }
    const uint64_t start = index % kRowsPerBlock * row_bits;
    const uint64_t bit = start % 8;
    const uint8_t* row =
        region_.Get(rows_offset_ + Load<uint64_t>(header) + (start / 8), (bit + row_bits + 7) / 8);
    if (row == nullptr) return std::nullopt;
    return Unpack(header, row, bit, std::make_index_sequence<kColumns<Row>>());
  }

 private:
  // Within a block's header.
  static constexpr size_t kBases = sizeof(uint64_t);
  static constexpr size_t kWidths = kBases + sizeof(Row);
  static constexpr size_t kShifts = kWidths + kColumns<Row>;
  static constexpr size_t kHeaderBytes = kShifts + kColumns<Row>;

  // Straight into the members: by way of an array, the row would stall in the store buffer.
  template <size_t... Column>
  [[gnu::always_inline]] static Row Unpack(const uint8_t* header, const uint8_t* row, uint64_t bit,
                                           std::index_sequence<Column...> /*columns*/) {
    return Row{TakeValue(header, Column, row, bit)...};
  }

  [[gnu::always_inline]] static uint64_t TakeValue(const uint8_t* header, size_t column,
                                                   const uint8_t* row, uint64_t& bit) {
    const unsigned width = header[kWidths + column];
    auto value = static_cast<uint64_t>(Load<__uint128_t>(row + (bit / 8)) >> (bit % 8));
    if (width < 64) value &= (uint64_t{1} << width) - 1;
    bit += width;
    return Load<uint64_t>(header + kBases + (column * sizeof(uint64_t))) +
           (value << header[kShifts + column]);
  }

  Region region_;
  uint64_t rows_;
  uint64_t rows_offset_;
};

}  // namespace pcache::dataset::layout
