#include "client/blob_ledger.h"

#include "base/hash.h"
#include "base/written_blob.h"

namespace pcache::client {
namespace {

// Keeps the lease's record small.
constexpr int kMaxReportedOpenBlobs = 16'384;

}  // namespace

BlobLedger::BlobLedger(WorkerId head, const pb::BlobsInUse& inherited)
    : head_(head),
      first_(inherited.first() != 0 ? inherited.first() : (Random64() & kSerialMask) | 1),
      count_(inherited.first() != 0 ? inherited.count() : 0) {}

BlobId BlobLedger::Begin(LeaseId lease) {
  const std::scoped_lock lock(mutex_);
  open_.insert(open_.end(), count_);
  return WrittenBlob(lease, first_ + count_++, head_);
}

void BlobLedger::Finish(BlobId blob) {
  const std::scoped_lock lock(mutex_);
  open_.erase((SerialOf(blob) - first_) & kSerialMask);
}

pb::BlobsInUse BlobLedger::Report() const {
  const std::scoped_lock lock(mutex_);
  pb::BlobsInUse report;
  report.set_first(first_);
  report.set_count(count_);
  for (const uint64_t number : open_) {
    if (report.open_size() == kMaxReportedOpenBlobs) {
      report.set_count(number);  // The rest look as if they were not begun, and so are kept.
      break;
    }
    report.add_open((first_ + number) & kSerialMask);
  }
  return report;
}

uint64_t BlobLedger::finished() const {
  const std::scoped_lock lock(mutex_);
  return count_ - open_.size();
}

}  // namespace pcache::client
