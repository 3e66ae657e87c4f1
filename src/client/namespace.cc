#include "client/namespace.h"

#include <algorithm>

#include "base/cancel.h"
#include "base/lru_cache.h"
#include "base/slash_path.h"
#include "base/text.h"
#include "client/link_clients.h"
#include "client/residency.h"
#include "client/router/router.h"
#include "proto/master.pb.h"
#include "proto/rules.pb.h"

namespace pcache::client {
namespace {

constexpr size_t kRememberedBarriers = 1024;
constexpr int kMaxMergedBacklogItems = 100;
constexpr Duration kListedLinkPatience = 3s;

Result<Node> InLink(LinkId link, Result<Node> node) {
  if (node) node->ref.link = link;
  return node;
}

std::unexpected<Error> CrossesLinks() {
  return Fail(Code::kCrossLink, "the two paths are in different links");
}

std::unexpected<Error> NoLinkAt(std::string_view path) {
  return Fail(Code::kNotFound, "'{}' does not exist; see 'pcache link ls'", path);
}

// Passes each call to the client of the link that it concerns, or answers from the skeleton.
class Namespace final : public Client {
 public:
  Namespace(cluster::View& view, const NamespaceOptions& options)
      : view_(view),
        workers_(NewRouter(view, options.home, options.buffer_bytes)),
        links_(view, *workers_,
               {.memory_bytes = options.memory_bytes,
                .of_mount = options.of_mount,
                .legacy = options.legacy}),
        follows_root_(options.root == "/" && !options.of_mount) {}

  Status Enter(const std::string& path) {
    const Node top = PCACHE_TRY(Resolve(path, true));
    if (!top.is_directory()) return Fail(Code::kNotDirectory, "it is not a directory");
    root_path_ = path;
    root_ = top.ref;
    // Gives it a record, so that it is still found after its parent is renamed or listed again.
    PCACHE_TRY(GetNode(root_));
    return {};
  }

  Status CatchUp() override {
    PCACHE_TRY(view_.Refresh());
    for (LinkClient* client : links_.Connected()) PCACHE_TRY(client->CatchUp());
    return {};
  }
  Status CatchUpAt(const NodeRef& node) override {
    if (node.link != 0) return PCACHE_TRY(links_.Get(node.link))->CatchUp();
    PCACHE_TRY(view_.Refresh());
    return {};
  }
  Subscription Subscribe(std::function<void(const Change&)> listener) override {
    return links_.Subscribe(std::move(listener));
  }

  [[nodiscard]] NodeRef root() const override {
    return follows_root_ ? links_.skeleton()->root().ref : root_;
  }
  [[nodiscard]] bool read_only() const override {
    const auto map = view_.map();
    const pb::Link* link = map->FindLink(root().link);
    return map->message().key().read_only() || (link != nullptr && link->read_only());
  }

  Result<Node> Lookup(const NodeRef& directory, std::string_view name) override {
    if (directory.link != 0) {
      return InLink(directory.link, PCACHE_TRY(At(directory))->Lookup(directory, name));
    }
    for (const bool fresh : {false, true}) {
      const auto skeleton = fresh ? PCACHE_TRY(links_.FreshSkeleton()) : links_.skeleton();
      if (IsRootTurnedLink(directory, *skeleton)) return Lookup(skeleton->root().ref, name);
      const Skeleton::Entries* entries = skeleton->EntriesOf(directory.ino);
      if (entries == nullptr) continue;
      if (const auto found = entries->find(name); found != entries->end()) {
        return GetNode(found->second.ref);
      }
    }
    return NoLinkAt(name);
  }

  Result<Node> GetNode(const NodeRef& node) override {
    if (node.link != 0) return PCACHE_TRY(At(node))->GetNode(node);
    if (links_.skeleton()->EntriesOf(node.ino) != nullptr) return Skeleton::Describe(node);
    return Fail(Code::kStale, "the links under '{}' have been removed", node.name);
  }

  Result<Node> Resolve(std::string_view path, bool follow) override {
    const std::string whole = root_path_ + '/' + std::string(path);
    const auto skeleton = PCACHE_TRY(links_.FreshSkeleton());
    std::vector<const Skeleton::Joint*> trail = {&skeleton->root()};
    std::string rest;
    for (const std::string_view name : Split(whole, '/')) {
      const NodeRef& here = trail.back()->ref;
      if (here.link != 0) {
        rest.append(1, '/').append(name);
      } else if (name == "..") {
        if (trail.size() == 1) return Fail(Code::kInvalid, "the path leads outside this PCache");
        trail.pop_back();
      } else if (name != ".") {
        const Skeleton::Entries& entries = *skeleton->EntriesOf(here.ino);
        const auto found = entries.find(name);
        if (found == entries.end()) return NoLinkAt(ChildPath(trail.back()->path, name));
        trail.push_back(&found->second);
      }
    }
    const NodeRef& last = trail.back()->ref;
    if (last.link == 0) {
      Node directory = Skeleton::Describe(last);
      // Not known to be, rather than make this wait on the store of every link.
      directory.persisted = false;
      return directory;
    }
    Node found = PCACHE_TRY(InLink(last.link, PCACHE_TRY(At(last))->Resolve(rest, follow)));
    if (found.ref.ino == last.ino) found.ref = last;
    return found;
  }

  Result<DirectoryPage> ReadDirectory(const NodeRef& directory, std::string_view after,
                                      bool with_state) override {
    if (directory.link == 0) return ReadSkeleton(directory, after, with_state);
    DirectoryPage page =
        PCACHE_TRY(PCACHE_TRY(At(directory))->ReadDirectory(directory, after, with_state));
    for (Node& node : page.nodes) node.ref.link = directory.link;
    return page;
  }

  Result<std::string> ReadLink(const NodeRef& node) override {
    if (node.link == 0) return Fail(Code::kInvalid, "'{}' is not a symbolic link", node.name);
    return PCACHE_TRY(At(node))->ReadLink(node);
  }

  Result<Node> Create(const NodeRef& directory, std::string_view name,
                      const NewNode& node) override {
    if (directory.link == 0 && Lookup(directory, name)) {
      return Fail(Code::kExists, "'{}' exists", name);
    }
    return InLink(directory.link, PCACHE_TRY(At(directory))->Create(directory, name, node));
  }
  Result<Node> HardLink(const NodeRef& node, const NodeRef& directory,
                        std::string_view name) override {
    LinkClient* client = PCACHE_TRY(At(directory));
    if (node.link != directory.link) return CrossesLinks();
    return InLink(node.link, client->HardLink(node, directory, name));
  }
  Status Unlink(const NodeRef& directory, std::string_view name) override {
    return PCACHE_TRY(At(directory))->Unlink(directory, name);
  }
  Status RemoveDirectory(const NodeRef& directory, std::string_view name) override {
    return PCACHE_TRY(At(directory))->RemoveDirectory(directory, name);
  }
  Status Rename(const NodeRef& from_directory, std::string_view from_name,
                const NodeRef& to_directory, std::string_view to_name, bool no_replace) override {
    PCACHE_TRY(At(to_directory));
    LinkClient* client = PCACHE_TRY(At(from_directory));
    if (from_directory.link != to_directory.link) return CrossesLinks();
    return client->Rename(from_directory, from_name, to_directory, to_name, no_replace);
  }
  Result<Node> SetAttributes(const NodeRef& node, const AttributeChanges& changes) override {
    return PCACHE_TRY(At(node))->SetAttributes(node, changes);
  }
  Status SyncDirectory(const NodeRef& directory) override {
    return directory.link == 0 ? Status() : PCACHE_TRY(At(directory))->SyncDirectory(directory);
  }

  Result<std::string> GetXattr(const NodeRef& node, std::string_view name) override {
    if (node.link == 0) return Fail(Code::kNoAttribute, "'{}' is not set", name);
    return PCACHE_TRY(At(node))->GetXattr(node, name);
  }
  Result<std::vector<std::string>> ListXattrs(const NodeRef& node) override {
    if (node.link == 0) return {};
    return PCACHE_TRY(At(node))->ListXattrs(node);
  }
  Status SetXattr(const NodeRef& node, std::string_view name, std::string_view value,
                  XattrMode mode) override {
    return PCACHE_TRY(At(node))->SetXattr(node, name, value, mode);
  }
  Status RemoveXattr(const NodeRef& node, std::string_view name) override {
    return PCACHE_TRY(At(node))->RemoveXattr(node, name);
  }

  Result<std::unique_ptr<File>> Open(const NodeRef& node, Access access) override {
    if (node.link == 0) return Fail(Code::kIsDirectory, "'{}' is a directory", node.name);
    return PCACHE_TRY(At(node))->Open(node, access);
  }
  Result<CreatedFile> CreateFile(const NodeRef& directory, std::string_view name,
                                 const NewNode& node) override {
    CreatedFile created = PCACHE_TRY(PCACHE_TRY(At(directory))->CreateFile(directory, name, node));
    created.node.ref.link = directory.link;
    return created;
  }
  Result<Publisher*> PublisherAt(const NodeRef& directory) override {
    return PCACHE_TRY(At(directory))->PublisherAt(directory);
  }

  Status SetLock(Ino ino, const FileLock& lock, bool wait) override {
    if (lock.type != FileLock::Type::kUnlock) {
      return PCACHE_TRY(WithOpen(ino))->SetLock(ino, lock, wait);
    }
    for (LinkClient* client : links_.Connected()) PCACHE_TRY(client->SetLock(ino, lock, wait));
    return {};
  }
  Result<FileLock> TestLock(Ino ino, const FileLock& lock) override {
    return PCACHE_TRY(WithOpen(ino))->TestLock(ino, lock);
  }

  Result<std::vector<Residency>> GetResidency(std::span<const NodeRef> files) override {
    std::vector<Residency> all;
    while (!files.empty()) {
      const auto other = std::ranges::find_if(
          files, [&](const NodeRef& file) { return file.link != files.front().link; });
      const auto run = files.first(static_cast<size_t>(other - files.begin()));
      const auto measured = PCACHE_TRY(PCACHE_TRY(At(run.front()))->GetResidency(run));
      all.insert(all.end(), measured.begin(), measured.end());
      files = files.subspan(run.size());
    }
    return all;
  }
  Status Warm(const NodeRef& file, ByteRange range, uint32_t replicas) override {
    return PCACHE_TRY(At(file))->Warm(file, range, replicas);
  }
  Result<uint64_t> Evict(const NodeRef& file) override { return PCACHE_TRY(At(file))->Evict(file); }
  Status SetPinned(const NodeRef& file, bool pinned, uint32_t replicas) override {
    return PCACHE_TRY(At(file))->SetPinned(file, pinned, replicas);
  }
  Result<pb::Content> GetContent(const NodeRef& file) override {
    return PCACHE_TRY(At(file))->GetContent(file);
  }
  Status Refresh(const NodeRef& directory) override {
    if (directory.link == 0) return CatchUpAt(directory);
    return PCACHE_TRY(At(directory))->Refresh(directory);
  }

  Result<pb::Backlog> GetBacklog(const NodeRef& node, const BacklogQuery& query) override {
    if (node.link != 0) return BacklogOf(node, query);
    // Each link has revisions of its own, so the barrier that is handed out stands for them all.
    std::map<LinkId, Revision> barriers = RecallBarriers(query.barrier);
    pb::Backlog all;
    for (const NodeRef& root : links_.skeleton()->LinksUnder(node.ino)) {
      BacklogQuery own = query;
      own.barrier = barriers[root.link];
      const pb::Backlog one = PCACHE_TRY(BacklogOf(root, own));
      barriers[root.link] = one.barrier();
      AddBacklog(all, one, "/");
    }
    const std::scoped_lock lock(barriers_mutex_);
    all.set_barrier(query.barrier != 0 ? query.barrier : ++last_barrier_);
    barriers_.Put(all.barrier(), std::move(barriers));
    return all;
  }

  Result<Space> GetSpace() override { return MeasureSpace(*workers_); }
  Result<pb::Limits> GetLimits(const NodeRef& node) override {
    return node.link == 0 ? pb::Limits() : PCACHE_TRY(At(node))->GetLimits(node);
  }
  rpc::Channel& master() override { return view_.master(); }
  rpc::Channel& worker() override { return *workers_; }

 private:
  Result<LinkClient*> At(const NodeRef& node) {
    if (node.link != 0) return links_.Get(node.link);
    return Fail(Code::kReadOnly, "only links can be here; see 'pcache link add'");
  }

  // A caller may have taken the root before it heard of a link there.
  [[nodiscard]] bool IsRootTurnedLink(const NodeRef& directory, const Skeleton& skeleton) const {
    return follows_root_ && directory.parent == 0 && skeleton.root().ref.link != 0;
  }

  Result<LinkClient*> WithOpen(Ino ino) {
    for (LinkClient* client : links_.Connected()) {
      if (client->IsOpen(ino)) return client;
    }
    return Fail(Code::kStale, "the file is not open, or its link has been removed");
  }

  Result<DirectoryPage> ReadSkeleton(const NodeRef& directory, std::string_view after,
                                     bool with_state) {
    const auto skeleton = PCACHE_TRY(links_.FreshSkeleton());
    if (IsRootTurnedLink(directory, *skeleton))
      return ReadDirectory(skeleton->root().ref, after, with_state);
    const Skeleton::Entries* entries = skeleton->EntriesOf(directory.ino);
    DirectoryPage page;
    if (entries == nullptr) return page;
    for (auto entry = entries->upper_bound(after); entry != entries->end(); ++entry) {
      page.nodes.push_back(PCACHE_TRY(DescribeJoint(entry->second.ref, with_state)));
    }
    return page;
  }

  // A link whose own store is down is still listed, so that it does not hide the others.
  Result<Node> DescribeJoint(const NodeRef& ref, bool with_state) {
    Result<Node> node = AnswerWithin(kListedLinkPatience, [&] { return GetNode(ref); });
    if (Is(node, Code::kUnreachable)) {
      Node unknown = Skeleton::Describe(ref);
      unknown.valid_for = {};
      unknown.persisted = false;
      return unknown;
    }
    if (!node) return node;
    node->persisted = with_state && PCACHE_TRY(GetBacklog(node->ref, {})).items().empty();
    return node;
  }

  Result<pb::Backlog> BacklogOf(const NodeRef& node, const BacklogQuery& query) {
    const pb::Backlog own = PCACHE_TRY(PCACHE_TRY(At(node))->GetBacklog(node, query));
    const auto map = view_.map();
    const pb::Link* link = map->FindLink(node.link);
    pb::Backlog placed;
    placed.set_barrier(own.barrier());
    AddBacklog(placed, own, link != nullptr ? link->path() : "/");
    return placed;
  }

  // One that has been forgotten starts afresh, which only waits for more.
  std::map<LinkId, Revision> RecallBarriers(Revision barrier) {
    const std::scoped_lock lock(barriers_mutex_);
    const auto* known = barriers_.Find(barrier);
    return known != nullptr ? *known : std::map<LinkId, Revision>();
  }

  cluster::View& view_;
  const std::unique_ptr<rpc::Channel> workers_;
  mutable LinkClients links_;
  // A server's client is older than any link at /. A mount's root cannot change.
  const bool follows_root_;
  std::string root_path_;
  NodeRef root_;

  std::mutex barriers_mutex_;  // Guards the two below.
  LruCache<Revision, std::map<LinkId, Revision>> barriers_{kRememberedBarriers};
  Revision last_barrier_ = 0;
};

}  // namespace

void AddBacklog(pb::Backlog& all, const pb::Backlog& one, std::string_view link_path) {
  all.set_operations(all.operations() + one.operations());
  all.set_bytes(all.bytes() + one.bytes());
  all.set_failing(all.failing() + one.failing());
  all.set_withheld(all.withheld() + one.withheld());
  all.set_cache_only(all.cache_only() + one.cache_only());
  all.set_lost(all.lost() + one.lost());
  all.set_open(all.open() + one.open());
  for (pb::Backlog::Item item : one.items()) {
    if (all.items_size() >= kMaxMergedBacklogItems && item.error().empty()) continue;
    item.set_path(ChildPath(link_path, PathBelow(item.path(), "/")));
    *all.add_items() = std::move(item);
  }
}

Result<std::unique_ptr<Client>> ConnectNamespace(cluster::View& view,
                                                 const NamespaceOptions& options) {
  auto client = std::make_unique<Namespace>(view, options);
  if (Status entered = client->Enter(options.root); !entered) {
    return Wrap(std::move(entered).error(), options.root);
  }
  return client;
}

}  // namespace pcache::client
