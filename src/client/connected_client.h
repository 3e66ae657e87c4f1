#pragma once

#include "base/periodic.h"
#include "client/client.h"
#include "client/legacy.h"
#include "client/locks.h"
#include "client/open_files.h"
#include "client/publisher.h"
#include "proto/rules.pb.h"

namespace pcache::client {

// The Client. Its parts do the work; client.cc keeps them alive, and names.cc has the namespace
// calls.
class ConnectedClient final : public LinkClient {
 public:
  ConnectedClient(rpc::Channel& master, rpc::Channel& worker, const pb::OpenLeaseReply& opened,
                  const pb::WorkerStatus& cache, const Options& options);

  Status CatchUp() override { return metadata_.CatchUp(); }
  Status CatchUpAt(const NodeRef& /*node*/) override { return CatchUp(); }
  Subscription Subscribe(std::function<void(const Change&)> listener) override;

  [[nodiscard]] NodeRef root() const override { return {.ino = session_.link().id()}; }
  [[nodiscard]] bool read_only() const override { return session_.read_only(); }
  Result<Node> Lookup(const NodeRef& directory, std::string_view name) override;
  Result<Node> GetNode(const NodeRef& node) override;
  Result<Node> Resolve(std::string_view path, bool follow) override;
  Result<DirectoryPage> ReadDirectory(const NodeRef& directory, std::string_view after,
                                      bool with_state) override;
  Result<std::string> ReadLink(const NodeRef& node) override;

  Result<Node> Create(const NodeRef& directory, std::string_view name,
                      const NewNode& node) override {
    return CreateNode(directory, name, node, false);
  }
  Result<Node> HardLink(const NodeRef& node, const NodeRef& directory,
                        std::string_view name) override;
  Status Unlink(const NodeRef& directory, std::string_view name) override {
    return Remove(directory, name, false);
  }
  Status RemoveDirectory(const NodeRef& directory, std::string_view name) override {
    return Remove(directory, name, true);
  }
  Status Rename(const NodeRef& from_directory, std::string_view from_name,
                const NodeRef& to_directory, std::string_view to_name, bool no_replace) override;
  Result<Node> SetAttributes(const NodeRef& node, const AttributeChanges& changes) override;
  Status SyncDirectory(const NodeRef& directory) override;

  Result<std::string> GetXattr(const NodeRef& node, std::string_view name) override;
  Result<std::vector<std::string>> ListXattrs(const NodeRef& node) override;
  Status SetXattr(const NodeRef& node, std::string_view name, std::string_view value,
                  XattrMode mode) override {
    return ChangeXattr(node, name, value, static_cast<pb::SetAttrRequest::XattrMode>(mode));
  }
  Status RemoveXattr(const NodeRef& node, std::string_view name) override {
    return ChangeXattr(node, name, {}, pb::SetAttrRequest::REMOVE);
  }

  Result<std::unique_ptr<File>> Open(const NodeRef& node, Access access) override {
    return files_.Open(node, access, false);
  }
  Result<CreatedFile> CreateFile(const NodeRef& directory, std::string_view name,
                                 const NewNode& node) override;
  Result<Publisher*> PublisherAt(const NodeRef& directory) override;
  Status SetLock(Ino ino, const FileLock& lock, bool wait) override {
    return locks_.Set(ino, lock, wait);
  }
  Result<FileLock> TestLock(Ino ino, const FileLock& lock) override {
    return locks_.Test(ino, lock);
  }

  Result<std::vector<Residency>> GetResidency(std::span<const NodeRef> files) override;
  Status Warm(const NodeRef& file, ByteRange range, uint32_t replicas) override;
  Result<uint64_t> Evict(const NodeRef& file) override;
  Status SetPinned(const NodeRef& file, bool pinned, uint32_t replicas) override;
  Result<pb::Content> GetContent(const NodeRef& file) override;
  Status Refresh(const NodeRef& directory) override { return metadata_.Relist(directory); }
  Result<pb::Backlog> GetBacklog(const NodeRef& node, const BacklogQuery& query) override;
  Result<Space> GetSpace() override;
  Result<pb::Limits> GetLimits(const NodeRef& node) override { return metadata_.GetLimits(node); }
  [[nodiscard]] bool IsSureOf(LeaseId lease) const override { return session_.IsSureOf(lease); }

  ContentReader ReadContent(const pb::Content& content) override;
  [[nodiscard]] LeaseId lease() const override { return session_.lease(); }
  bool IsOpen(Ino ino) override { return files_.Find(ino) != nullptr; }
  rpc::Channel& master() override { return session_.master(); }
  rpc::Channel& worker() override { return services_.worker; }

 private:
  Node ToNode(NodeRef ref, const Snapshot& node, bool persisted = false);
  Result<Node> CreateNode(const NodeRef& directory, std::string_view name, const NewNode& node,
                          bool open);
  Status Remove(const NodeRef& directory, std::string_view name, bool is_directory);
  Status ChangeXattr(const NodeRef& node, std::string_view name, std::string_view value,
                     pb::SetAttrRequest::XattrMode mode);
  Result<Snapshot> Current(const NodeRef& file);
  Duration Follow();
  Duration Renew();

  Session session_;
  Metadata metadata_;
  Neighbours neighbours_;
  Readings readings_{session_};
  const Services services_;
  OpenFiles files_;
  Publisher publisher_{services_};
  Locks locks_;

  // Set when a file is unlinked: the master is waiting to hear whether we have it open.
  std::atomic<bool> answer_owed_ = false;
  Instant news_sent_;  // The follower's own.
  Subscription unlinks_;
  Subscription enlistment_;
  Periodic renewer_;
  Periodic follower_;
  Periodic tender_;
};

}  // namespace pcache::client
