#include "jobs/datasets/fold/sorted_table.h"

#include <algorithm>

#include "base/cancel.h"

namespace pcache::jobs::fold {
namespace {

// Ten million rows of a hundred bytes then need some 6 MiB of first keys.
constexpr uint64_t kTableBlockBytes = 16 * kKiB;

void AppendField(dataset::Spool& file, std::string_view field) {
  const auto size = static_cast<uint32_t>(field.size());
  file.Append(AsText(std::as_bytes(std::span(&size, 1))));
  file.Append(field);
}

std::string_view TakeField(std::string_view& rest) {
  uint32_t size = 0;
  const size_t prefix = rest.copy(reinterpret_cast<char*>(&size), sizeof size);
  const std::string_view field = rest.substr(prefix, size);
  rest.remove_prefix(prefix + field.size());
  return field;
}

}  // namespace

SortedTable::SortedTable(const std::string& scratch_directory, uint64_t memory_bytes)
    : sorter_(dataset::ExternalSorter::Create(scratch_directory, memory_bytes)),
      file_(scratch_directory) {}

Status SortedTable::Add(std::string_view key, std::string_view value) {
  const std::scoped_lock lock(mutex_);
  return sorter_->Add(key, value);
}

Status SortedTable::Seal() {
  const std::scoped_lock lock(mutex_);
  const auto sorter = std::move(sorter_);
  std::string last_key;
  while (const auto record = PCACHE_TRY(sorter->Next())) {
    if (!blocks_.empty() && record->key == last_key) continue;
    last_key = record->key;
    if (blocks_.empty() || blocks_.back().range.length >= kTableBlockBytes) {
      if (Cancelled()) return Fail(Code::kInterrupted, "interrupted");
      blocks_.push_back({.first_key = last_key, .range = {.offset = file_.size()}});
    }
    AppendField(file_, record->key);
    AppendField(file_, record->value);
    blocks_.back().range.length = file_.size() - blocks_.back().range.offset;
  }
  return file_.status();
}

Result<std::optional<std::string>> SortedTable::Find(std::string_view key) const {
  const auto after = std::ranges::upper_bound(blocks_, key, std::less<>(), &Block::first_key);
  if (after == blocks_.begin()) return std::nullopt;
  const std::string block = PCACHE_TRY(Load(*std::prev(after)));
  for (std::string_view rest = block; !rest.empty();) {
    const auto order = TakeField(rest) <=> key;
    const std::string_view value = TakeField(rest);
    if (std::is_eq(order)) return std::string(value);
    if (std::is_gt(order)) break;
  }
  return std::nullopt;
}

Result<std::string> SortedTable::Load(const Block& block) const {
  std::string bytes(block.range.length, '\0');
  PCACHE_TRY(file_.Read(block.range.offset, AsBuffer(bytes)));
  return bytes;
}

Result<std::optional<SortedTable::Row>> SortedTable::Cursor::Next() {
  if (position_ == block_.size()) {
    if (next_block_ == table_.blocks_.size()) return std::nullopt;
    if (Cancelled()) return Fail(Code::kInterrupted, "interrupted");
    block_ = PCACHE_TRY(table_.Load(table_.blocks_[next_block_++]));
    position_ = 0;
  }
  std::string_view rest = std::string_view(block_).substr(position_);
  Row row{.key = std::string(TakeField(rest)), .value = std::string(TakeField(rest))};
  position_ = block_.size() - rest.size();
  return row;
}

}  // namespace pcache::jobs::fold
