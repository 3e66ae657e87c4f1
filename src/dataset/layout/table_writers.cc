#include "dataset/layout/table_writers.h"

#include <ranges>

namespace pcache::dataset::layout {
namespace {

// How one column is stored in one block.
struct Packing {
  uint64_t base = ~uint64_t{0};
  uint8_t width = 0;
  uint8_t shift = 0;  // Offsets in tar archives, for one, all end in nine zeros.
};

Packing ChoosePacking(std::span<const uint64_t> block, size_t column, size_t columns) {
  Packing packing;
  for (size_t at = column; at < block.size(); at += columns) {
    packing.base = std::min(packing.base, block[at]);
  }
  uint64_t used = 0;
  for (size_t at = column; at < block.size(); at += columns) used |= block[at] - packing.base;
  if (used == 0) return packing;
  packing.shift = std::countr_zero(used);
  packing.width = std::bit_width(used >> packing.shift);
  return packing;
}

template <typename Range>
size_t CommonLength(Range left, Range right) {
  return std::ranges::mismatch(left, right).in1 - left.begin();
}

// Cuts what it is given into pages, and ends with their checksums.
class PageWriter {
 public:
  explicit PageWriter(const std::string& directory) : file_(directory), checksums_(directory) {}

  void Append(std::string_view bytes) {
    while (!bytes.empty()) {
      const size_t size = std::min(bytes.size(), kPageBytes - page_.size());
      page_.append(bytes.substr(0, size));
      bytes.remove_prefix(size);
      if (page_.size() == kPageBytes) EndPage();
    }
  }

  Status Append(const Spool& spool) {
    return Copy(spool, [this](std::string_view bytes) { Append(bytes); });
  }

  Result<UniqueFd> Finish() {
    if (!page_.empty()) EndPage();
    PCACHE_TRY(Copy(checksums_, [this](std::string_view bytes) { file_.Append(bytes); }));
    file_.Append(kMagic);
    return std::move(file_).TakeFile();
  }

 private:
  static Status Copy(const Spool& from, const auto& append) {
    for (SpoolReader reader(from, {0, from.size()}); reader.remaining() > 0;) {
      append(PCACHE_TRY(reader.Take(std::min(reader.remaining(), 64 * kKiB))));
    }
    return from.status();
  }

  void EndPage() {
    checksums_.Append(BytesOf(HashOfPiece(AsBytes(page_))));
    file_.Append(page_);
    page_.clear();
  }

  Spool file_;
  Spool checksums_;
  std::string page_;
};

}  // namespace

void NumberTableWriter::AddValues(std::span<const uint64_t> row) {
  PCACHE_CHECK(row.size() == columns_);
  block_.insert(block_.end(), row.begin(), row.end());
  if (block_.size() == kRowsPerBlock * columns_) WriteBlock();
}

void NumberTableWriter::WriteBlock() {
  std::vector<Packing> packings(columns_);
  for (size_t column = 0; column < columns_; ++column) {
    packings[column] = ChoosePacking(block_, column, columns_);
  }
  headers_.Append(BytesOf(rows_.size()));
  for (const Packing& packing : packings) headers_.Append(BytesOf(packing.base));
  for (const Packing& packing : packings) headers_.Append(BytesOf(packing.width));
  for (const Packing& packing : packings) headers_.Append(BytesOf(packing.shift));

  __uint128_t pending = 0;
  unsigned pending_bits = 0;
  for (auto value = block_.begin(); value != block_.end();) {
    for (const Packing& packing : packings) {
      pending |= __uint128_t{(*value++ - packing.base) >> packing.shift} << pending_bits;
      pending_bits += packing.width;
      if (pending_bits < 64) continue;
      rows_.Append(BytesOf(pending).substr(0, 8));
      pending >>= 64;
      pending_bits -= 64;
    }
  }
  rows_.Append(BytesOf(pending).substr(0, CountOfParts(pending_bits, 8)));
  block_.clear();
}

SectionParts NumberTableWriter::Finish() {
  if (!block_.empty()) WriteBlock();
  return {&headers_, &rows_};
}

void StringTableWriter::Add(std::string_view text) {
  PCACHE_CHECK(text.size() <= kMaxTextBytes);
  if (count_++ % kStringsPerGroup == 0) {
    starts_.Add(NumberRow{text_.size()});
    AddLength(text.size());
    text_.Append(text);
    suffix_ = 0;
  } else {
    AddDifference(text);
  }
  last_ = text;
}

void StringTableWriter::AddDifference(std::string_view text) {
  const std::string_view last = last_;
  const size_t prefix = CommonLength(text, last);
  size_t suffix = CommonLength(std::views::reverse(text.substr(prefix)), std::views::reverse(last));
  // Changing the suffix costs a byte, and so does changing it back after a chance likeness.
  if (suffix >= suffix_ && suffix <= suffix_ + 2) suffix = suffix_;

  const bool new_length = text.size() != last.size();
  const bool new_suffix = suffix != suffix_;
  const uint8_t tag = std::min<size_t>(prefix, kPrefixMask) | (new_length ? kNewLength : 0) |
                      (new_suffix ? kNewSuffix : 0);
  text_.Append(BytesOf(tag));
  if (prefix >= kPrefixMask) AddLength(prefix);
  if (new_length) AddLength(text.size());
  if (new_suffix) AddLength(suffix);
  text_.Append(text.substr(prefix, text.size() - prefix - suffix));
  suffix_ = suffix;
}

void StringTableWriter::AddLength(size_t length) {
  if (length >= 0x80) {
    text_.Append(BytesOf(static_cast<uint8_t>(length | 0x80)));
    length >>= 7;
  }
  text_.Append(BytesOf(static_cast<uint8_t>(length)));
}

std::array<SectionParts, 2> StringTableWriter::Finish() {
  starts_.Add(NumberRow{text_.size()});
  return {SectionParts{&text_}, starts_.Finish()};
}

Result<UniqueFd> Assemble(const std::string& scratch_directory, Header& header,
                          std::span<const SectionParts, kSectionCount> sections) {
  kMagic.copy(header.magic.data(), kMagic.size());
  header.body_bytes = sizeof(header);
  for (size_t section = 0; section < kSectionCount; ++section) {
    for (const Spool* part : sections[section]) header.section_bytes[section] += part->size();
    header.body_bytes += header.section_bytes[section];
  }
  PageWriter out(scratch_directory);
  out.Append(BytesOf(header));
  for (const SectionParts& parts : sections) {
    for (const Spool* part : parts) PCACHE_TRY(out.Append(*part));
  }
  return out.Finish();
}

uint64_t SizeOfFile(const Header& header) {
  const uint64_t pages = CountOfParts(header.body_bytes, kPageBytes);
  return header.body_bytes + (pages * sizeof(uint64_t)) + kMagic.size();
}

}  // namespace pcache::dataset::layout
