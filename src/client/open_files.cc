#include "client/open_files.h"

namespace pcache::client {
namespace {

// One open of a file.
class Handle final : public File {
 public:
  Handle(OpenFiles& table, const Services& services, std::shared_ptr<OpenFile> file, Access access,
         bool created)
      : table_(table),
        file_(std::move(file)),
        reader_(services.worker, services.max_ahead_bytes, false),
        writable_(access == Access::kReadWrite),
        opening_(file_->NewOpening()) {
    if (writable_) file_->AddWriter(created);
  }

  ~Handle() override {
    if (writable_) file_->RemoveWriter();
    table_.Release(file_->ino());
  }
  Handle(const Handle&) = delete;
  Handle& operator=(const Handle&) = delete;

  Result<size_t> Read(uint64_t offset, ByteBuffer out) override {
    return file_->Read(reader_, offset, out);
  }

  Status Write(uint64_t offset, ByteView bytes) override {
    PCACHE_TRY(CheckWritable());
    return file_->Write(opening_, offset, bytes);
  }

  Status Truncate(uint64_t size) override {
    PCACHE_TRY(CheckWritable());
    return file_->Resize(opening_, size, true);
  }

  Status Extend(uint64_t size) override {
    PCACHE_TRY(CheckWritable());
    return file_->Resize(opening_, size, false);
  }

  Status PunchHole(ByteRange range) override {
    PCACHE_TRY(CheckWritable());
    return file_->PunchHole(opening_, range);
  }

  Status Flush() override { return writable_ ? Commit(OpenFile::Commit::kClosed) : Status(); }
  Status Sync() override { return Commit(OpenFile::Commit::kDurable); }

  Result<Attributes> GetAttributes() override {
    PCACHE_TRY(file_->Revalidate());
    return file_->attributes();
  }

  Result<uint64_t> Seek(uint64_t offset, bool data) override {
    PCACHE_TRY(file_->Revalidate());
    return file_->Seek(offset, data);
  }

  Result<std::unique_ptr<Descriptor>> Borrow(Lend lend) override { return file_->Borrow(lend); }

 private:
  [[nodiscard]] Status CheckWritable() const {
    if (!writable_) return Fail(Code::kNotPermitted, "the file is open for reading only");
    return {};
  }

  Status Commit(OpenFile::Commit level) {
    PCACHE_TRY(file_->CheckNoLoss(opening_));
    PCACHE_TRY(file_->CommitChanges(level));
    PCACHE_TRY(file_->CheckNoLoss(opening_));
    return file_->AwaitOriginIfNeeded();
  }

  OpenFiles& table_;
  const std::shared_ptr<OpenFile> file_;
  Reader reader_;
  const bool writable_;
  const OpenFile::Opening opening_;
};

}  // namespace

OpenFiles::OpenFiles(const Services& services, const Legacy* legacy) : services_(services) {
  if (legacy != nullptr && services.session.resuming()) inherited_ = Resume(services, *legacy);
}

Result<std::unique_ptr<File>> OpenFiles::Open(const NodeRef& ref, Access access, bool created) {
  if (access == Access::kReadWrite && services_.session.read_only()) {
    return Fail(Code::kReadOnly, "the link is read-only");
  }
  const bool again = services_.session.resuming();
  if (access == Access::kReadWrite && !created && !again &&
      PCACHE_TRY(services_.metadata.GetLimits(ref)).read_only()) {
    return Fail(Code::kReadOnly, "'{}' is in a read-only directory; see 'pcache policy ls'",
                ref.name);
  }
  {
    // Counted before it is looked at, so that an unlink either finds it open or is seen by Load.
    const std::scoped_lock lock(mutex_);
    ++slots_[ref.ino].opens;
  }
  Result<std::shared_ptr<OpenFile>> file = Load(ref);
  if (!file) {
    Release(ref.ino);
    return std::unexpected(std::move(file).error());
  }
  return std::make_unique<Handle>(*this, services_, std::move(*file), access, created || again);
}

Result<std::shared_ptr<OpenFile>> OpenFiles::Load(const NodeRef& ref) {
  const Snapshot node = PCACHE_TRY(services_.metadata.Get(ref));
  if (S_ISDIR(node->attributes.mode))
    return Fail(Code::kIsDirectory, "'{}' is a directory", ref.name);
  if (!S_ISREG(node->attributes.mode))
    return Fail(Code::kInvalid, "'{}' is not a regular file", ref.name);

  const std::scoped_lock lock(mutex_);
  Slot& slot = slots_.at(ref.ino);
  if (slot.file && slot.file->Adopt(node)) return slot.file;
  const bool again = services_.session.resuming();
  const bool nameless = node->inode.names().empty();
  if (nameless && !again) return Fail(Code::kStale, "'{}' was removed", ref.name);
  slot.unlinked |= nameless;
  if (slot.file) displaced_.push_back(slot.file);
  slot.file = std::make_shared<OpenFile>(
      services_, nameless ? ref : NodeRef{ref.ino, node->parent(), node->inode.names(0).name()},
      node);
  if (const auto found = inherited_.find(ref.ino); again && found != inherited_.end()) {
    slot.file->Inherit(found->second);
  }
  return slot.file;
}

void OpenFiles::Release(Ino ino) {
  const std::scoped_lock lock(mutex_);
  const auto slot = slots_.find(ino);
  if (--slot->second.opens == 0) slots_.erase(slot);
}

std::shared_ptr<OpenFile> OpenFiles::Find(Ino ino) {
  const std::scoped_lock lock(mutex_);
  const auto slot = slots_.find(ino);
  return slot == slots_.end() ? nullptr : slot->second.file;
}

Attributes OpenFiles::AttributesOf(const Snapshot& node) {
  const auto file = S_ISREG(node->attributes.mode) ? Find(node->ino()) : nullptr;
  return file && file->Adopt(node) ? file->attributes() : node->attributes;
}

std::vector<std::shared_ptr<OpenFile>> OpenFiles::All() {
  const std::scoped_lock lock(mutex_);
  std::vector<std::shared_ptr<OpenFile>> files;
  for (const auto& [ino, slot] : slots_) {
    if (slot.file) files.push_back(slot.file);
  }
  std::erase_if(displaced_, [&](const std::weak_ptr<OpenFile>& weak) {
    auto file = weak.lock();
    if (file) files.push_back(file);
    return !file;
  });
  return files;
}

Status OpenFiles::Commit(Ino ino) {
  const auto file = Find(ino);
  return file ? file->CommitChanges(OpenFile::Commit::kVisible) : Status();
}

Status OpenFiles::CommitAll() {
  for (const auto& file : All()) PCACHE_TRY(file->CommitChanges(OpenFile::Commit::kVisible));
  return {};
}

void OpenFiles::Tend() {
  const auto files = All();
  for (const auto& file : files) file->CommitIfOlder(OpenFile::kCommitInterval);
  for (const auto& file : files) {
    if (!file->Revalidate() || !file->RenewGrants()) return;
  }
}

void OpenFiles::NoteUnlinked(Ino ino) {
  const std::scoped_lock lock(mutex_);
  if (ino == 0) {
    for (auto& [each, slot] : slots_) slot.unlinked = true;
  } else if (const auto slot = slots_.find(ino); slot != slots_.end()) {
    slot->second.unlinked = true;
  }
}

std::vector<Ino> OpenFiles::Held() {
  const std::scoped_lock lock(mutex_);
  std::vector<Ino> held;
  for (const auto& [ino, slot] : slots_) {
    if (slot.unlinked) held.push_back(ino);
  }
  return held;
}

}  // namespace pcache::client
