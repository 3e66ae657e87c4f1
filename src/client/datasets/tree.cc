#include "client/datasets/tree.h"

#include <algorithm>

#include "base/text.h"
#include "base/volume_names.h"
#include "client/datasets/files.h"
#include "client/datasets/tree_nodes.h"
#include "dataset/names.h"
#include "proto/master.pb.h"
#include "proto/rules.pb.h"

namespace pcache::client {
namespace {

constexpr int kMaxLinksInDatasetPath = 40;

// Passes each call to the tree if it concerns that, and otherwise to the client.
class ClientWithDatasets final : public Client {
 public:
  ClientWithDatasets(std::unique_ptr<Client> owned, Client& client, const TreeOptions& options)
      : owned_(std::move(owned)),
        client_(client),
        has_socket_(options.volume_socket),
        tree_(client, options) {}

  Status CatchUp() override {
    tree_.CatchUp();
    return client_.CatchUp();
  }
  Status CatchUpAt(const NodeRef& node) override {
    return tree_.Has(node) ? Status() : client_.CatchUpAt(node);
  }
  Subscription Subscribe(std::function<void(const Change&)> listener) override {
    return client_.Subscribe(std::move(listener));
  }

  [[nodiscard]] NodeRef root() const override { return client_.root(); }
  [[nodiscard]] bool read_only() const override { return client_.read_only(); }

  Result<Node> Lookup(const NodeRef& directory, std::string_view name) override {
    if (IsTop(directory, name)) return tree_.Top();
    if (has_socket_ && name == kVolumeSocketName)
      return OuterNodes::VolumeSocket(directory.ino, name);
    return tree_.Has(directory) ? tree_.Lookup(directory, name) : client_.Lookup(directory, name);
  }
  Result<Node> GetNode(const NodeRef& node) override {
    return tree_.Has(node) ? tree_.Get(node) : client_.GetNode(node);
  }

  Result<Node> Resolve(std::string_view path, bool follow) override {
    std::vector<Node> trail;         // Empty at the root.
    std::vector<std::string> names;  // The next one is last.
    const auto go_through = [&](std::string_view more) {
      const auto pieces = Split(more, '/');
      names.insert(names.end(), pieces.rbegin(), pieces.rend());
    };
    go_through(path);
    for (int links = 0; !names.empty();) {
      if (trail.empty() && names.back() != "." && names.back() != dataset::kDirectoryName) break;
      const std::string name = std::move(names.back());
      names.pop_back();
      if (!trail.empty() && !trail.back().is_directory()) {
        return Fail(Code::kNotDirectory, "'{}' is not a directory", trail.back().ref.name);
      }
      if (name == "..") trail.pop_back();
      if (name == "." || name == "..") continue;
      Node node = PCACHE_TRY(Lookup(trail.empty() ? root() : trail.back().ref, name));
      if (!S_ISLNK(node.attributes.mode) || (names.empty() && !follow)) {
        trail.push_back(std::move(node));
        continue;
      }
      const std::string target = PCACHE_TRY(tree_.ReadLink(node.ref));
      if (target.starts_with('/')) {
        return Fail(Code::kInvalid, "'{}' is a link to outside this PCache", name);
      }
      if (++links > kMaxLinksInDatasetPath) return Fail(Code::kLoop, "too many symbolic links");
      go_through(target);
    }
    if (!trail.empty()) return std::move(trail.back());
    std::string rest;
    for (; !names.empty(); names.pop_back()) rest.append(1, '/').append(names.back());
    return client_.Resolve(rest, follow);
  }

  Result<DirectoryPage> ReadDirectory(const NodeRef& directory, std::string_view after,
                                      bool with_state) override {
    if (tree_.Has(directory)) return tree_.List(directory, after);
    DirectoryPage page = PCACHE_TRY(client_.ReadDirectory(directory, after, with_state));
    const auto hidden = [&](const Node& node) { return IsTop(directory, node.ref.name); };
    // A caller goes on from the last name that it was given.
    if (std::erase_if(page.nodes, hidden) == 0 || !page.nodes.empty() || !page.more) return page;
    return client_.ReadDirectory(directory, dataset::kDirectoryName, with_state);
  }
  Result<std::string> ReadLink(const NodeRef& node) override {
    return tree_.Has(node) ? tree_.ReadLink(node) : client_.ReadLink(node);
  }

  Result<Node> Create(const NodeRef& directory, std::string_view name,
                      const NewNode& node) override {
    if (has_socket_ && S_ISSOCK(node.mode) && directory.ino == root().ino &&
        name.starts_with(kVolumeBindingPrefix)) {
      return OuterNodes::VolumeSocket(directory.ino, name);
    }
    PCACHE_TRY(MayCreate(directory, name));
    return client_.Create(directory, name, node);
  }
  Result<Node> HardLink(const NodeRef& node, const NodeRef& directory,
                        std::string_view name) override {
    PCACHE_TRY(MayCreate(directory, name));
    // So that programs fall back on copying.
    if (tree_.Has(node)) return Fail(Code::kCrossLink, "a dataset's file can only be copied");
    return client_.HardLink(node, directory, name);
  }
  Status Unlink(const NodeRef& directory, std::string_view name) override {
    PCACHE_TRY(MayChange(directory, name));
    return client_.Unlink(directory, name);
  }
  Status RemoveDirectory(const NodeRef& directory, std::string_view name) override {
    PCACHE_TRY(MayChange(directory, name));
    return client_.RemoveDirectory(directory, name);
  }
  Status Rename(const NodeRef& from_directory, std::string_view from_name,
                const NodeRef& to_directory, std::string_view to_name, bool no_replace) override {
    PCACHE_TRY(MayChange(from_directory, from_name));
    PCACHE_TRY(MayChange(to_directory, to_name));
    return client_.Rename(from_directory, from_name, to_directory, to_name, no_replace);
  }
  Result<Node> SetAttributes(const NodeRef& node, const AttributeChanges& changes) override {
    PCACHE_TRY(MayChange(node));
    return client_.SetAttributes(node, changes);
  }
  Status SyncDirectory(const NodeRef& directory) override {
    return tree_.Has(directory) ? Status() : client_.SyncDirectory(directory);
  }

  Result<std::string> GetXattr(const NodeRef& node, std::string_view name) override {
    return tree_.Has(node) ? tree_.GetXattr(node, name) : client_.GetXattr(node, name);
  }
  // Not even the one that says what is local, which a copy must not inherit.
  Result<std::vector<std::string>> ListXattrs(const NodeRef& node) override {
    return tree_.Has(node) ? std::vector<std::string>() : client_.ListXattrs(node);
  }
  Status SetXattr(const NodeRef& node, std::string_view name, std::string_view value,
                  XattrMode mode) override {
    PCACHE_TRY(MayChange(node));
    return client_.SetXattr(node, name, value, mode);
  }
  Status RemoveXattr(const NodeRef& node, std::string_view name) override {
    PCACHE_TRY(MayChange(node));
    return client_.RemoveXattr(node, name);
  }

  Result<std::unique_ptr<File>> Open(const NodeRef& node, Access access) override {
    if (!tree_.Has(node)) return client_.Open(node, access);
    return access == Access::kRead ? tree_.Open(node) : DatasetsAreReadOnly();
  }
  Result<CreatedFile> CreateFile(const NodeRef& directory, std::string_view name,
                                 const NewNode& node) override {
    PCACHE_TRY(MayCreate(directory, name));
    return client_.CreateFile(directory, name, node);
  }
  Result<Publisher*> PublisherAt(const NodeRef& directory) override {
    PCACHE_TRY(MayChange(directory));
    return client_.PublisherAt(directory);
  }

  // With no exclusive locks, shared ones need no record.
  Status SetLock(Ino ino, const FileLock& lock, bool wait) override {
    if (!tree_.IsOpen(ino)) return client_.SetLock(ino, lock, wait);
    return lock.type == FileLock::Type::kExclusive ? DatasetsAreReadOnly() : Status();
  }
  Result<FileLock> TestLock(Ino ino, const FileLock& lock) override {
    return tree_.IsOpen(ino) ? FileLock() : client_.TestLock(ino, lock);
  }

  Result<std::vector<Residency>> GetResidency(std::span<const NodeRef> files) override {
    std::vector<Residency> all;
    while (!files.empty()) {
      const auto ours = std::ranges::find_if(files, std::bind_front(&TreeNodes::Has, &tree_));
      if (const std::span<const NodeRef> run(files.begin(), ours); !run.empty()) {
        std::ranges::copy(PCACHE_TRY(client_.GetResidency(run)), std::back_inserter(all));
        files = files.subspan(run.size());
      }
      PCACHE_TRY(tree_.Measure(files, all));
    }
    return all;
  }
  Status Warm(const NodeRef& file, ByteRange range, uint32_t replicas) override {
    if (tree_.Has(file)) return tree_.Warm(file, range, replicas);
    return client_.Warm(file, range, replicas);
  }
  Result<uint64_t> Evict(const NodeRef& file) override {
    return tree_.Has(file) ? tree_.Evict(file) : client_.Evict(file);
  }
  Status SetPinned(const NodeRef& file, bool pinned, uint32_t replicas) override {
    if (tree_.Has(file)) return tree_.SetPinned(file, pinned, replicas);
    return client_.SetPinned(file, pinned, replicas);
  }
  Result<pb::Content> GetContent(const NodeRef& file) override {
    if (tree_.Has(file)) return Fail(Code::kUnsupported, "it is in a dataset; use 'pcache pin'");
    return client_.GetContent(file);
  }
  Status Refresh(const NodeRef& directory) override {
    return tree_.Has(directory) ? Status() : client_.Refresh(directory);
  }
  Result<pb::Backlog> GetBacklog(const NodeRef& node, const BacklogQuery& query) override {
    return tree_.Has(node) ? pb::Backlog() : client_.GetBacklog(node, query);
  }
  Result<Space> GetSpace() override { return client_.GetSpace(); }
  Result<pb::Limits> GetLimits(const NodeRef& node) override {
    return tree_.Has(node) ? pb::Limits() : client_.GetLimits(node);
  }

  rpc::Channel& master() override { return client_.master(); }
  rpc::Channel& worker() override { return client_.worker(); }

 private:
  [[nodiscard]] bool IsTop(const NodeRef& directory, std::string_view name) const {
    return name == dataset::kDirectoryName && directory.ino == root().ino;
  }
  Status MayChange(const NodeRef& node, std::string_view name = {}) {
    if (has_socket_ && name == kVolumeSocketName)
      return Fail(Code::kNotPermitted, "'{}' is PCache's own", name);
    return tree_.Has(node) || IsTop(node, name) ? DatasetsAreReadOnly() : Status();
  }
  Status MayCreate(const NodeRef& directory, std::string_view name) {
    if (IsTop(directory, name)) return Fail(Code::kExists, "'{}' exists", name);
    return MayChange(directory);
  }

  const std::unique_ptr<Client> owned_;
  Client& client_;
  const bool has_socket_;
  TreeNodes tree_;
};

}  // namespace

std::unique_ptr<Client> WithDatasets(std::unique_ptr<Client> client, const TreeOptions& options) {
  Client& inner = *client;
  return std::make_unique<ClientWithDatasets>(std::move(client), inner, options);
}

std::unique_ptr<Client> WithDatasets(Client& client, const TreeOptions& options) {
  return std::make_unique<ClientWithDatasets>(nullptr, client, options);
}

}  // namespace pcache::client
