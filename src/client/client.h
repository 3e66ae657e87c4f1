#pragma once

#include <functional>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "client/file.h"
#include "client/types.h"

namespace pcache::rpc {
class Channel;
}
namespace pcache::pb {
class Backlog;
class Content;
class Limits;
}  // namespace pcache::pb

namespace pcache::client {

class Legacy;
class Publisher;

struct Options {
  uint64_t memory_bytes = 64 * kMiB;  // For cached metadata.
  bool of_mount = false;              // A cluster's shutdown waits for it to end.
  Legacy* legacy = nullptr;           // A mount's.
};

enum class Access : uint8_t { kRead, kReadWrite };

struct CreatedFile {
  Node node;
  std::unique_ptr<File> file;
};

struct BacklogQuery {
  Revision barrier = 0;  // 0 for "everything so far"; pass the reply's to follow that same work.
  bool hurry = false;    // Skip the upload delay.
  bool sparse = false;   // Upload even the files that are mostly holes.
};

// The one read path and the one write path, shared by every door. It holds a lease while it lives.
// Permissions are the door's to check. Thread-safe; calls block and honour CancelScope.
// Its Files and Subscriptions must be destroyed first.
class Client {
 public:
  // Ends the calls when destroyed.
  using Subscription = std::shared_ptr<void>;

  virtual ~Client() = default;

  // Names. Answers may come from a cache that lags other clients briefly, but a name is reported
  // missing (kNotFound) only by the master.

  // After this, the cache reflects every change that had returned, anywhere, before the call.
  // Call it before resolving a path to open. Very cheap when nothing has changed.
  [[nodiscard]] virtual Status CatchUp() = 0;
  // The same, for at least the link that `node` is in.
  [[nodiscard]] virtual Status CatchUpAt(const NodeRef& node) = 0;
  // `listener` runs inside CatchUp or on the client's own thread: it must only take note.
  [[nodiscard]] virtual Subscription Subscribe(std::function<void(const Change&)> listener) = 0;

  [[nodiscard]] virtual NodeRef root() const = 0;
  [[nodiscard]] virtual bool read_only() const = 0;
  [[nodiscard]] virtual Result<Node> Lookup(const NodeRef& directory, std::string_view name) = 0;
  [[nodiscard]] virtual Result<Node> GetNode(const NodeRef& node) = 0;
  // Catches up and walks a path from the root, following relative symbolic links that stay inside
  // it (a final one only if `follow`). Fills in `persisted`.
  [[nodiscard]] virtual Result<Node> Resolve(std::string_view path, bool follow) = 0;
  // The entries after the name `after`, always current. `with_state` fills in `persisted`.
  [[nodiscard]] virtual Result<DirectoryPage> ReadDirectory(const NodeRef& directory,
                                                            std::string_view after,
                                                            bool with_state) = 0;
  [[nodiscard]] virtual Result<std::string> ReadLink(const NodeRef& node) = 0;

  // Any kind of node. Fails with kExists if the name is taken.
  [[nodiscard]] virtual Result<Node> Create(const NodeRef& directory, std::string_view name,
                                            const NewNode& node) = 0;
  [[nodiscard]] virtual Result<Node> HardLink(const NodeRef& node, const NodeRef& directory,
                                              std::string_view name) = 0;
  [[nodiscard]] virtual Status Unlink(const NodeRef& directory, std::string_view name) = 0;
  [[nodiscard]] virtual Status RemoveDirectory(const NodeRef& directory, std::string_view name) = 0;
  [[nodiscard]] virtual Status Rename(const NodeRef& from_directory, std::string_view from_name,
                                      const NodeRef& to_directory, std::string_view to_name,
                                      bool no_replace) = 0;
  [[nodiscard]] virtual Result<Node> SetAttributes(const NodeRef& node,
                                                   const AttributeChanges& changes) = 0;
  // For fsync of a directory: every change of names so far survives a power failure.
  [[nodiscard]] virtual Status SyncDirectory(const NodeRef& directory) = 0;

  // A missing attribute is kNoAttribute.
  [[nodiscard]] virtual Result<std::string> GetXattr(const NodeRef& node,
                                                     std::string_view name) = 0;
  [[nodiscard]] virtual Result<std::vector<std::string>> ListXattrs(const NodeRef& node) = 0;
  [[nodiscard]] virtual Status SetXattr(const NodeRef& node, std::string_view name,
                                        std::string_view value, XattrMode mode) = 0;
  [[nodiscard]] virtual Status RemoveXattr(const NodeRef& node, std::string_view name) = 0;

  // Bytes.

  [[nodiscard]] virtual Result<std::unique_ptr<File>> Open(const NodeRef& node, Access access) = 0;
  // Creates a regular file and opens it for writing. Fails with kExists if the name is taken.
  [[nodiscard]] virtual Result<CreatedFile> CreateFile(const NodeRef& directory,
                                                       std::string_view name,
                                                       const NewNode& node) = 0;

  // For files that appear whole, anywhere in the link that `directory` is in. Good for as long as
  // the client.
  [[nodiscard]] virtual Result<Publisher*> PublisherAt(const NodeRef& directory) = 0;

  // The file must be open. Fails with kWouldBlock if it conflicts and not `wait`. Taking a lock
  // catches up; giving one up first commits this client's writes to the file. Unlocking what is not
  // held is free.
  [[nodiscard]] virtual Status SetLock(Ino ino, const FileLock& lock, bool wait) = 0;
  // The lock that is in the way, or one of type kUnlock.
  [[nodiscard]] virtual Result<FileLock> TestLock(Ino ino, const FileLock& lock) = 0;

  // The cache and the origin. These take regular files unless they say otherwise.

  [[nodiscard]] virtual Result<std::vector<Residency>> GetResidency(
      std::span<const NodeRef> files) = 0;
  // Returns once that part of the file is cached, in a cluster on `replicas` workers or all.
  [[nodiscard]] virtual Status Warm(const NodeRef& file, ByteRange range, uint32_t replicas) = 0;
  // Returns the bytes freed. Dirty and pinned data stays.
  [[nodiscard]] virtual Result<uint64_t> Evict(const NodeRef& file) = 0;
  // Keeps the file's present bytes from eviction. It does not fetch them.
  [[nodiscard]] virtual Status SetPinned(const NodeRef& file, bool pinned, uint32_t replicas) = 0;
  // Its blobs as they are now, for the functions of client/residency.h.
  [[nodiscard]] virtual Result<pb::Content> GetContent(const NodeRef& file) = 0;
  // Lists one directory from the origin again, now.
  [[nodiscard]] virtual Status Refresh(const NodeRef& directory) = 0;
  // What the origin still lacks at or under any node. Hurrying first commits this client's writes.
  [[nodiscard]] virtual Result<pb::Backlog> GetBacklog(const NodeRef& node,
                                                       const BacklogQuery& query) = 0;
  [[nodiscard]] virtual Result<Space> GetSpace() = 0;
  // The quotas and the read-only policy over any node. Free in a link that has none.
  [[nodiscard]] virtual Result<pb::Limits> GetLimits(const NodeRef& node) = 0;

  // For jobs and reports, which work below the namespace.
  [[nodiscard]] virtual rpc::Channel& master() = 0;
  [[nodiscard]] virtual rpc::Channel& worker() = 0;
};

// A client of one link. A cluster's client is made of these; see client/namespace.h.
class LinkClient : public Client {
 public:
  // A reader of exactly this content, with read-ahead. `content` must outlive it. Thread-safe.
  using ContentReader = std::function<Status(uint64_t offset, ByteBuffer out)>;
  [[nodiscard]] virtual ContentReader ReadContent(const pb::Content& content) = 0;
  // False once the master may have ended that lease.
  [[nodiscard]] virtual bool IsSureOf(LeaseId lease) const = 0;
  [[nodiscard]] virtual LeaseId lease() const = 0;
  [[nodiscard]] virtual bool IsOpen(Ino ino) = 0;
};

// The channels must outlive the client.
[[nodiscard]] Result<std::unique_ptr<LinkClient>> Connect(rpc::Channel& master,
                                                          rpc::Channel& worker,
                                                          const Options& options);

}  // namespace pcache::client
