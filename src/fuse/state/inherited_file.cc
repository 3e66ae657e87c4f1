#include "fuse/state/inherited_file.h"

#include <functional>
#include <mutex>

#include "base/log.h"

namespace pcache::fuse {
namespace {

using FileOpener = std::function<Result<std::unique_ptr<client::File>>()>;

class LateFile final : public client::File {
 public:
  explicit LateFile(FileOpener open) : open_(std::move(open)) {}

  Result<size_t> Read(uint64_t offset, ByteBuffer out) override {
    return PCACHE_TRY(Get())->Read(offset, out);
  }
  Status Write(uint64_t offset, ByteView bytes) override {
    return PCACHE_TRY(Get())->Write(offset, bytes);
  }
  Status Truncate(uint64_t size) override { return PCACHE_TRY(Get())->Truncate(size); }
  Status Extend(uint64_t size) override { return PCACHE_TRY(Get())->Extend(size); }
  Status PunchHole(ByteRange range) override { return PCACHE_TRY(Get())->PunchHole(range); }
  Status Flush() override { return PCACHE_TRY(Get())->Flush(); }
  Status Sync() override { return PCACHE_TRY(Get())->Sync(); }
  Result<client::Attributes> GetAttributes() override { return PCACHE_TRY(Get())->GetAttributes(); }
  Result<uint64_t> Seek(uint64_t offset, bool data) override {
    return PCACHE_TRY(Get())->Seek(offset, data);
  }
  Result<std::unique_ptr<client::Descriptor>> Borrow(client::Lend lend) override {
    return PCACHE_TRY(Get())->Borrow(lend);
  }

 private:
  Result<client::File*> Get() {
    const std::scoped_lock lock(mutex_);
    if (!file_) file_ = PCACHE_TRY(open_());
    return file_.get();
  }

  const FileOpener open_;
  std::mutex mutex_;
  std::unique_ptr<client::File> file_;  // Set once, under mutex_.
};

}  // namespace

Result<std::shared_ptr<client::File>> Reopen(client::Client& client, const KnownNode& node,
                                             pb::FileNote& note) {
  const auto access = note.writable() ? client::Access::kReadWrite : client::Access::kRead;
  FileOpener open = [&client, node, access]() -> Result<std::unique_ptr<client::File>> {
    if (!node.replaced) {
      auto file = PCACHE_TRY(client.Open(node.ref, access));
      const uint64_t found = PCACHE_TRY(file->GetAttributes()).outside_version;
      if (found == 0 || found == node.outside_version) return file;
    }
    return Fail(Code::kStale, "'{}' was replaced outside while it was open", node.ref.name);
  };
  if (!note.broken()) {
    auto file = open();
    if (file) return std::shared_ptr<client::File>(*std::move(file));
    // Going on without it would give up its locks, and its bytes if it is unlinked.
    if (Is(file, Code::kUnreachable)) return std::unexpected(file.error());
    LogWarning("cannot open '{}' again: {}", node.ref.name, file.error().message);
    if (!note.writable()) return std::make_shared<LateFile>(std::move(open));
    note.set_broken(true);
  }
  return std::make_shared<LateFile>(
      [] { return Fail(Code::kIo, "it was lost with an earlier daemon"); });
}

}  // namespace pcache::fuse
