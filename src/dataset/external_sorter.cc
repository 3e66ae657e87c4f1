#include "dataset/external_sorter.h"

#include <algorithm>
#include <cstring>
#include <span>
#include <tuple>
#include <vector>

#include "dataset/spool.h"

namespace pcache::dataset {
namespace {

using Record = ExternalSorter::Record;

constexpr size_t kRunBufferBytes = 64 * kKiB;

// In memory and on disk, a record is this, then its key and its value.
struct RecordSizes {
  uint32_t key = 0;
  uint32_t value = 0;
};

RecordSizes SizesAt(std::string_view bytes) {
  RecordSizes sizes;
  std::memcpy(&sizes, bytes.data(), sizeof(sizes));
  return sizes;
}

void AppendRecord(const Record& record, const auto& append) {
  const RecordSizes sizes{static_cast<uint32_t>(record.key.size()),
                          static_cast<uint32_t>(record.value.size())};
  append(AsText(std::as_bytes(std::span(&sizes, 1))));
  append(record.key);
  append(record.value);
}

// Reads sorted runs as one. Of equal keys, the earlier run's comes first.
class RunMerger {
 public:
  RunMerger(const Spool& spool, std::span<const ByteRange> runs) {
    for (const ByteRange& run : runs) {
      to_advance_.push_back(runs_.size());
      runs_.push_back({SpoolReader(spool, run, kRunBufferBytes)});
    }
  }

  Result<std::optional<Record>> Next() {
    const auto later = [this](size_t left, size_t right) {
      return std::tie(runs_[left].head.key, left) > std::tie(runs_[right].head.key, right);
    };
    for (const size_t index : to_advance_) {
      Run& run = runs_[index];
      if (run.reader.remaining() == 0) continue;
      const RecordSizes sizes = SizesAt(PCACHE_TRY(run.reader.Take(sizeof(RecordSizes))));
      const std::string_view both = PCACHE_TRY(run.reader.Take(size_t{sizes.key} + sizes.value));
      run.head = {both.substr(0, sizes.key), both.substr(sizes.key)};
      heap_.push_back(index);
      std::ranges::push_heap(heap_, later);
    }
    to_advance_.clear();
    if (heap_.empty()) return std::nullopt;
    std::ranges::pop_heap(heap_, later);
    to_advance_.push_back(heap_.back());
    heap_.pop_back();
    return runs_[to_advance_.back()].head;
  }

 private:
  struct Run {
    SpoolReader reader;
    Record head;
  };

  std::vector<Run> runs_;
  std::vector<size_t> heap_;
  std::vector<size_t> to_advance_;  // Left until the next call, since the caller holds its head.
};

class MergingSorter final : public ExternalSorter {
 public:
  MergingSorter(std::string directory, size_t memory_bytes)
      : directory_(std::move(directory)), memory_bytes_(memory_bytes), spool_(directory_) {}

  Status Add(std::string_view key, std::string_view value) override {
    PCACHE_CHECK(!reading_);
    if (key.size() + value.size() > kGiB)
      return Fail(Code::kTooLarge, "a record is too large to sort");
    const size_t needed = batch_.size() + sizeof(RecordSizes) + key.size() + value.size();
    if (needed + (starts_.size() * sizeof(size_t)) > memory_bytes_) SpillBatch();
    if (batch_.empty())
      batch_.reserve(memory_bytes_);  // Its pages cost nothing until they are used.
    starts_.push_back(batch_.size());
    AppendRecord({key, value}, [this](std::string_view bytes) { batch_.append(bytes); });
    return spool_.status();
  }

  Result<std::optional<Record>> Next() override {
    if (!std::exchange(reading_, true)) PCACHE_TRY(StartReading());
    if (merger_) return merger_->Next();
    if (next_ == starts_.size()) return std::nullopt;
    return RecordAt(starts_[next_++]);
  }

 private:
  [[nodiscard]] Record RecordAt(size_t start) const {
    const RecordSizes sizes = SizesAt(std::string_view(batch_).substr(start));
    const char* key = batch_.data() + start + sizeof(sizes);
    return {{key, sizes.key}, {key + sizes.key, sizes.value}};
  }

  void SortBatch() {
    std::ranges::sort(starts_, [this](size_t left, size_t right) {
      const int order = RecordAt(left).key.compare(RecordAt(right).key);
      return order != 0 ? order < 0 : left < right;
    });
  }

  void SpillBatch() {
    if (starts_.empty()) return;
    SortBatch();
    runs_.push_back({spool_.size(), batch_.size()});
    for (const size_t start : starts_) {
      AppendRecord(RecordAt(start), [this](std::string_view bytes) { spool_.Append(bytes); });
    }
    batch_.clear();
    starts_.clear();
  }

  Status StartReading() {
    if (runs_.empty()) {
      SortBatch();
      return {};
    }
    SpillBatch();
    batch_.shrink_to_fit();
    starts_.shrink_to_fit();
    const size_t at_once = std::max<size_t>(2, memory_bytes_ / kRunBufferBytes);
    while (runs_.size() > at_once) PCACHE_TRY(MergeRuns(at_once));
    merger_.emplace(spool_, runs_);
    return {};
  }

  // Makes one run of every `at_once`.
  Status MergeRuns(size_t at_once) {
    Spool merged(directory_);
    std::vector<ByteRange> longer;
    for (size_t first = 0; first < runs_.size(); first += at_once) {
      RunMerger merger(spool_,
                       std::span(runs_).subspan(first, std::min(at_once, runs_.size() - first)));
      const uint64_t start = merged.size();
      while (const std::optional<Record> record = PCACHE_TRY(merger.Next())) {
        AppendRecord(*record, [&](std::string_view bytes) { merged.Append(bytes); });
      }
      PCACHE_TRY(merged.status());
      longer.push_back({start, merged.size() - start});
    }
    spool_ = std::move(merged);
    runs_ = std::move(longer);
    return {};
  }

  const std::string directory_;
  const size_t memory_bytes_;
  std::string batch_;
  std::vector<size_t> starts_;  // Of the batch's records.
  Spool spool_;
  std::vector<ByteRange> runs_;
  bool reading_ = false;
  size_t next_ = 0;  // In `starts_`, if one batch was all.
  std::optional<RunMerger> merger_;
};

}  // namespace

std::unique_ptr<ExternalSorter> ExternalSorter::Create(std::string scratch_directory,
                                                       size_t memory_bytes) {
  return std::make_unique<MergingSorter>(std::move(scratch_directory), memory_bytes);
}

}  // namespace pcache::dataset
