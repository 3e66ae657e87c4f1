#include "gateway/objects/download.h"

#include <algorithm>

#include "base/cancel.h"

namespace pcache::gateway {
namespace {

constexpr uint64_t kDownloadStepBytes = kMiB;

std::unexpected<Error> ChangedWhileRead() {
  return Fail(Code::kStale, "the file was changed while it was being read");
}

}  // namespace

Result<Download> Download::Open(client::Client& client, const Object& object) {
  if (object.size() == 0) return Download(nullptr, 0);
  return Download(PCACHE_TRY(client.Open(object.node.ref, client::Access::kRead)),
                  object.node.attributes.data_version);
}

Status Download::Read(ByteRange range, const std::function<Status(ByteView)>& sink) {
  if (range.length == 0) return sink({});
  const uint64_t step = std::min(range.length, kDownloadStepBytes);
  const auto buffer = std::make_unique_for_overwrite<std::byte[]>(step);
  for (uint64_t offset = range.offset; offset < range.end(); offset += step) {
    if (Cancelled()) return Fail(Code::kInterrupted, "interrupted");
    const ByteBuffer piece(buffer.get(), std::min(step, range.end() - offset));
    if (PCACHE_TRY(file_->Read(offset, piece)) != piece.size()) return ChangedWhileRead();
    PCACHE_TRY(CheckUnchanged());
    PCACHE_TRY(sink(piece));
  }
  return {};
}

std::unique_ptr<client::Descriptor> Download::Borrow() {
  auto descriptor = file_->Borrow(client::Lend::kFromMemory);
  return descriptor && CheckUnchanged() ? *std::move(descriptor) : nullptr;
}

Status Download::CheckUnchanged() {
  return PCACHE_TRY(file_->GetAttributes()).data_version == version_ ? Status()
                                                                     : ChangedWhileRead();
}

}  // namespace pcache::gateway
