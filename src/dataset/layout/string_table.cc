#include "dataset/layout/string_table.h"

namespace pcache::dataset::layout {
namespace {

// A length takes one byte if it is below 128, and otherwise two.
bool TakeLength(const uint8_t*& next, const uint8_t* end, size_t& length) {
  if (next == end) return false;
  length = *next++;
  if (length < 0x80) return true;
  if (next == end) return false;
  length = (length & 0x7f) | (size_t{*next++} << 7);
  return length <= kMaxTextBytes;
}

}  // namespace

std::optional<std::string> StringTable::Get(uint64_t index) const {
  Cursor cursor(*this);
  if (!cursor.MoveTo(index)) return std::nullopt;
  return std::string(cursor.text());
}

std::optional<std::string_view> StringTable::FirstOf(uint64_t group) const {
  const auto start = starts_.Get(group);
  if (!start) return std::nullopt;
  const uint64_t room = std::min<uint64_t>(2, text_.size() - start->value);
  const uint8_t* first = text_.Get(start->value, room);
  const uint8_t* next = first;
  size_t length = 0;
  if (first == nullptr || !TakeLength(next, first + room, length) ||
      text_.Get(start->value + (next - first), length) == nullptr) {
    return std::nullopt;
  }
  return std::string_view(reinterpret_cast<const char*>(next), length);
}

bool StringTable::Cursor::StartGroup(uint64_t group) {
  const auto start = table_.starts_.Get(group);
  const auto end = table_.starts_.Get(group + 1);
  if (!start || !end) return false;
  next_ = table_.text_.Get(start->value, end->value - start->value);
  if (next_ == nullptr) return false;
  end_ = next_ + (end->value - start->value);
  if (!TakeLength(next_, end_, length_) || length_ > static_cast<size_t>(end_ - next_))
    return false;
  std::memcpy(text_.data(), next_, length_);
  next_ += length_;
  suffix_ = 0;
  return true;
}

bool StringTable::Cursor::Advance() {
  if (next_ == end_) return false;
  const uint8_t tag = *next_++;
  size_t prefix = tag & kPrefixMask;
  size_t length = length_;
  if (prefix == kPrefixMask && !TakeLength(next_, end_, prefix)) return false;
  if ((tag & kNewLength) != 0 && !TakeLength(next_, end_, length)) return false;
  if ((tag & kNewSuffix) != 0 && !TakeLength(next_, end_, suffix_)) return false;
  if (prefix > length_ || suffix_ > length_ || prefix + suffix_ > length) return false;
  const size_t middle = length - prefix - suffix_;
  if (middle > static_cast<size_t>(end_ - next_)) return false;

  char* text = text_.data();
  if (length != length_) std::memmove(text + length - suffix_, text + length_ - suffix_, suffix_);
  std::memcpy(text + prefix, next_, middle);
  next_ += middle;
  length_ = length;
  return true;
}

bool StringTable::Cursor::MoveTo(uint64_t index) {
  if (index >= table_.count_) return false;
  const uint64_t first = RoundDown(index, kStringsPerGroup);
  const bool on_the_way = index_ && *index_ >= first && *index_ <= index;
  uint64_t at = on_the_way ? *index_ : first;
  index_.reset();
  if (!on_the_way && !StartGroup(index / kStringsPerGroup)) return false;
  for (; at < index; ++at) {
    if (!Advance()) return false;
  }
  index_ = index;
  return true;
}

std::optional<uint64_t> StringTable::Cursor::Seek(uint64_t first, uint64_t end,
                                                  std::string_view key) {
  if (first >= end) return end;
  // The first group may begin before the range, so its first string is never compared.
  uint64_t low = first / kStringsPerGroup;
  uint64_t high = (end - 1) / kStringsPerGroup;
  while (low < high) {
    const uint64_t middle = high - ((high - low) / 2);
    const auto text = table_.FirstOf(middle);
    if (!text) return std::nullopt;
    if (*text <= key) {
      low = middle;
    } else {
      high = middle - 1;
    }
  }
  for (uint64_t index = std::max(first, low * kStringsPerGroup); index < end; ++index) {
    if (!MoveTo(index)) return std::nullopt;
    if (text() >= key) return index;
  }
  return end;
}

}  // namespace pcache::dataset::layout
