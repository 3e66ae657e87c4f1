#pragma once

#include <optional>

#include "dataset/layout/pages.h"

namespace pcache::dataset::layout {

// Reads rows of numbers. In each block, a column takes only the bits in which its rows differ. The
// blocks' headers are together, and few enough to stay in the processor's cache, so a row chosen at
// random costs one miss.
template <typename Row>
class NumberTable {
 public:
  NumberTable(Region region, uint64_t rows) : region_(region), rows_(rows) {}

  // Whether there is room for that many rows. Get may be used only if so.
  [[nodiscard]] bool IsPlausible() const {
    return CountOfParts(rows_, kRowsPerBlock) <= region_.size() / kHeaderBytes;
  }

  // Nothing if it is damaged or beyond the end.
  [[nodiscard, gnu::always_inline]] std::optional<Row> Get(uint64_t index) const {
    if (index >= rows_) return std::nullopt;
    const uint8_t* header = region_.Get(index / kRowsPerBlock * kHeaderBytes, kHeaderBytes);
    if (header == nullptr) return std::nullopt;
    const uint8_t* bases = header + sizeof(uint64_t);
    const uint8_t* widths = bases + sizeof(Row);
    const uint8_t* shifts = widths + kColumns<Row>;

    uint64_t row_bits = 0;
#pragma GCC unroll 8
    for (size_t column = 0; column < kColumns<Row>; ++column) {
      if (widths[column] > 64 || shifts[column] > 63) return std::nullopt;
      row_bits += widths[column];
    }
    const uint64_t start = index % kRowsPerBlock * row_bits;
    const uint64_t rows_offset = (CountOfParts(rows_, kRowsPerBlock) * kHeaderBytes);
    uint64_t bit = start % 8;
    const uint8_t* row =
        region_.Get(rows_offset + Load<uint64_t>(header) + (start / 8), (bit + row_bits + 7) / 8);
    if (row == nullptr) return std::nullopt;

    std::array<uint64_t, kColumns<Row>> values;
#pragma GCC unroll 8
    for (size_t column = 0; column < kColumns<Row>; ++column) {
      values[column] = Load<uint64_t>(bases + (column * sizeof(uint64_t))) +
                       (LoadBits(row, bit, widths[column]) << shifts[column]);
      bit += widths[column];
    }
    return std::bit_cast<Row>(values);
  }

 private:
  static constexpr size_t kHeaderBytes = BlockHeaderBytes(kColumns<Row>);

  static uint64_t LoadBits(const uint8_t* bytes, uint64_t bit, unsigned width) {
    const auto value = static_cast<uint64_t>(Load<__uint128_t>(bytes + (bit / 8)) >> (bit % 8));
    return width == 64 ? value : value & ((uint64_t{1} << width) - 1);
  }

  Region region_;
  uint64_t rows_;
};

}  // namespace pcache::dataset::layout
