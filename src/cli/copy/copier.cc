#include "cli/copy/copier.h"

#include <sys/stat.h>

#include <thread>

#include "base/cancel.h"
#include "base/hash.h"
#include "base/slash_path.h"

namespace pcache::cli {
namespace {

constexpr size_t kCopyThreads = 16;
// The walk runs this far ahead of the copies, so the total is soon known for most trees.
constexpr size_t kCopiesQueued = 100'000;
constexpr uint64_t kCopyChunkBytes = 4 * kMiB;

}  // namespace

// The mask is applied here, alike for both kinds of tree, so the process no longer needs one.
Copier::Copier(bool moving, Failures& failures)
    : moving_(moving),
      umask_(umask(0)),
      failures_(failures),
      pool_("copy", kCopyThreads, kCopiesQueued) {}

Copier::~Copier() { umask(umask_); }

void Copier::Copy(Tree& from, const Tree::Entry& source, Tree& to, const std::string& to_path) {
  const Transfer transfer{.from = from, .source = source, .to = to, .to_path = to_path};
  if (S_ISDIR(source.mode)) {
    Note(transfer, CopyDirectory(transfer));
    return;
  }
  if (S_ISREG(source.mode)) found_bytes_ += source.size;
  Note(transfer, pool_.Submit([this, transfer] { Note(transfer, CopyLeaf(transfer)); }));
}

Status Copier::Finish() { return pool_.Drain(); }

void Copier::Note(const Transfer& transfer, const Status& status) {
  if (status) return;
  failures_.Note(fmt::format("cannot copy {} to {}", transfer.from.Display(transfer.source.path),
                             transfer.to.Display(transfer.to_path)),
                 status);
}

uint32_t Copier::NewMode(const Tree::Entry& source) const {
  return source.mode & 0777 & ~(moving_ ? 0 : umask_);
}

Status Copier::CopyDirectory(const Transfer& transfer) {
  const auto& [from, source, to, to_path] = transfer;
  const auto existing = to.Stat(to_path, /*follow=*/true);
  if (Is(existing, Code::kNotFound)) {
    PCACHE_TRY(to.MakeDirectory(to_path, NewMode(source) | S_IRWXU));
  } else if (!S_ISDIR(PCACHE_TRY(existing).mode)) {
    return Fail(Code::kNotDirectory, "a file of that name is in the way");
  }
  return from.List(source.path, [&](const Tree::Entry& child) -> Status {
    if (Cancelled()) return Fail(Code::kInterrupted, "interrupted");
    Copy(transfer.from, child, transfer.to, ChildPath(transfer.to_path, LastName(child.path)));
    return {};
  });
}

Status Copier::CopyLeaf(const Transfer& transfer) {
  const auto& [from, source, to, to_path] = transfer;
  if (!S_ISREG(source.mode) && !S_ISLNK(source.mode)) {
    return Fail(Code::kUnsupported, "it is a pipe, socket or device; use cp on the mount");
  }
  std::string path = to_path;
  uint32_t mode = NewMode(source);
  if (const auto found = to.Stat(to_path, /*follow=*/false); !Is(found, Code::kNotFound)) {
    const Tree::Entry existing = PCACHE_TRY(found);
    if (&from == &to && existing.identity == source.identity) {
      return Fail(Code::kExists, "they are the same file");
    }
    if (!S_ISREG(existing.mode) && !S_ISLNK(existing.mode)) {
      return Fail(Code::kExists, "a directory or special file of that name is in the way");
    }
    if (S_ISREG(existing.mode) && !moving_) mode = existing.mode & 0777;
    path = ChildPath(ParentPath(to_path), fmt::format(".copy-{:016x}", Random64()));
  }

  bool made = false;
  Status copied = MakeLeaf(transfer, path, mode, made);
  if (copied && path != to_path) copied = to.Rename(path, to_path);
  if (copied) ++files_;
  if (copied || !made) return copied;
  // On a thread of its own, because this one may have been cancelled.
  std::thread([&] {
    const Status removed = transfer.to.Remove({.path = path});
    failures_.Note("cannot remove the incomplete " + transfer.to.Display(path), removed);
  }).join();
  return copied;
}

Status Copier::MakeLeaf(const Transfer& transfer, const std::string& path, uint32_t mode,
                        bool& made) {
  const auto& [from, source, to, to_path] = transfer;
  if (S_ISLNK(source.mode)) {
    PCACHE_TRY(to.MakeLink(path, PCACHE_TRY(from.ReadLink(source.path))));
    made = true;
  } else {
    const auto reader = PCACHE_TRY(from.Open(source.path));
    const auto writer = PCACHE_TRY(to.Create(path, mode));
    made = true;
    PCACHE_TRY(Pump(*reader, *writer));
  }
  return moving_ ? to.SetMtime(path, source.mtime) : Status();
}

Status Copier::Pump(Tree::Reader& reader, Tree::Writer& writer) {
  std::string buffer;
  uint64_t offset = 0;
  while (true) {
    const ByteRange data = PCACHE_TRY(reader.NextData(offset));
    if (data.offset < offset) return Fail(Code::kIo, "it shrank while it was copied");
    if (data.length == 0) return writer.Finish(data.offset, /*durable=*/moving_);
    for (offset = data.offset; offset < data.end();) {
      if (Cancelled()) return Fail(Code::kInterrupted, "interrupted");
      buffer.resize(std::min(kCopyChunkBytes, data.end() - offset));
      const size_t count = PCACHE_TRY(reader.Read(offset, AsBuffer(buffer)));
      if (count == 0) return Fail(Code::kIo, "it shrank while it was copied");
      PCACHE_TRY(writer.Write(offset, AsBytes(buffer).first(count)));
      offset += count;
      progress_.Update("copying", bytes_ += count, found_bytes_);
    }
  }
}

}  // namespace pcache::cli
