#include <unistd.h>

#include "base/slash_path.h"
#include "base/text.h"
#include "cli/copy/tree.h"
#include "cli/session.h"

namespace pcache::cli {
namespace {

Tree::Entry EntryOf(std::string path, const client::Node& node) {
  return {.path = std::move(path),
          .mode = node.attributes.mode,
          .size = node.attributes.size,
          .mtime = node.attributes.mtime,
          .identity = {0, node.ref.ino}};
}

client::NewNode OwnedByCaller(uint32_t mode) {
  return {.mode = mode, .uid = geteuid(), .gid = getegid()};
}

class PCacheFile final : public Tree::Reader, public Tree::Writer {
 public:
  explicit PCacheFile(std::unique_ptr<client::File> file) : file_(std::move(file)) {}

  Result<ByteRange> NextData(uint64_t offset) override {
    const uint64_t data = PCACHE_TRY(file_->Seek(offset, /*data=*/true));
    const uint64_t hole = PCACHE_TRY(file_->Seek(data, /*data=*/false));
    return ByteRange{.offset = data, .length = hole - std::min(data, hole)};
  }

  Result<size_t> Read(uint64_t offset, ByteBuffer out) override { return file_->Read(offset, out); }

  Status Write(uint64_t offset, ByteView bytes) override { return file_->Write(offset, bytes); }

  Status Finish(uint64_t size, bool durable) override {
    PCACHE_TRY(file_->Extend(size));
    PCACHE_TRY(durable ? file_->Sync() : file_->Flush());
    file_.reset();
    return {};
  }

 private:
  std::unique_ptr<client::File> file_;
};

class Namespace final : public Tree {
 public:
  explicit Namespace(const Session& session) : session_(session), client_(session.client()) {}

  [[nodiscard]] std::string Display(const std::string& path) const override {
    return session_.Display(path);
  }

  Result<Entry> Stat(const std::string& path, bool follow) override {
    return EntryOf(path, PCACHE_TRY(client_.Resolve(path, follow)));
  }

  Status List(const std::string& directory, const Visit& visit) override {
    const client::NodeRef ref = PCACHE_TRY(Find(directory));
    std::string after;
    for (bool more = true; more;) {
      const auto page = PCACHE_TRY(client_.ReadDirectory(ref, after, /*with_state=*/false));
      for (const client::Node& node : page.nodes) {
        after = node.ref.name;
        PCACHE_TRY(visit(EntryOf(ChildPath(directory, after), node)));
      }
      more = page.more;
    }
    return {};
  }

  Result<std::string> ReadLink(const std::string& path) override {
    return client_.ReadLink(PCACHE_TRY(client_.Resolve(path, /*follow=*/false)).ref);
  }

  Result<std::unique_ptr<Reader>> Open(const std::string& path) override {
    const client::NodeRef file = PCACHE_TRY(Find(path));
    return std::make_unique<PCacheFile>(PCACHE_TRY(client_.Open(file, client::Access::kRead)));
  }

  Result<std::unique_ptr<Writer>> Create(const std::string& path, uint32_t mode) override {
    const client::NodeRef parent = PCACHE_TRY(Find(ParentPath(path)));
    auto created =
        PCACHE_TRY(client_.CreateFile(parent, LastName(path), OwnedByCaller(S_IFREG | mode)));
    return std::make_unique<PCacheFile>(std::move(created.file));
  }

  Status MakeDirectory(const std::string& path, uint32_t mode) override {
    return Make(path, OwnedByCaller(S_IFDIR | mode));
  }

  Status MakeLink(const std::string& path, const std::string& target) override {
    client::NewNode link = OwnedByCaller(S_IFLNK | 0777);
    link.link_target = target;
    return Make(path, link);
  }

  Status SetMtime(const std::string& path, timespec mtime) override {
    const client::Node node = PCACHE_TRY(client_.Resolve(path, /*follow=*/false));
    PCACHE_TRY(client_.SetAttributes(node.ref, {.mtime = mtime}));
    return {};
  }

  Status Rename(const std::string& from, const std::string& to) override {
    const client::NodeRef from_directory = PCACHE_TRY(Find(ParentPath(from)));
    const client::NodeRef to_directory = PCACHE_TRY(Find(ParentPath(to)));
    return client_.Rename(from_directory, LastName(from), to_directory, LastName(to),
                          /*no_replace=*/false);
  }

  Status Remove(const Entry& entry) override {
    const client::NodeRef parent = PCACHE_TRY(Find(ParentPath(entry.path)));
    return S_ISDIR(entry.mode) ? client_.RemoveDirectory(parent, LastName(entry.path))
                               : client_.Unlink(parent, LastName(entry.path));
  }

  Status SyncNames(const std::string& directory) override {
    return client_.SyncDirectory(PCACHE_TRY(Find(directory)));
  }

 private:
  // Unlike Resolve, this does not have the master work out whether a whole tree is persisted.
  Result<client::NodeRef> Find(std::string_view path) {
    client::NodeRef ref = client_.root();
    for (const std::string_view name : Split(path, '/')) {
      const client::Node node = PCACHE_TRY(client_.Lookup(ref, name));
      if (S_ISLNK(node.attributes.mode)) return PCACHE_TRY(client_.Resolve(path, true)).ref;
      ref = node.ref;
    }
    return ref;
  }

  Status Make(const std::string& path, const client::NewNode& node) {
    const client::NodeRef parent = PCACHE_TRY(Find(ParentPath(path)));
    PCACHE_TRY(client_.Create(parent, LastName(path), node));
    return {};
  }

  const Session& session_;
  client::Client& client_;
};

}  // namespace

std::unique_ptr<Tree> PCacheTree(const Session& session) {
  return std::make_unique<Namespace>(session);
}

}  // namespace pcache::cli
