#pragma once

#include <optional>
#include <span>
#include <string>

#include "client/blob_writer.h"
#include "client/services.h"

// Files that appear whole or not at all, as objects do. One that has been published is as safe as
// after fsync, and has the link's usual owner and mode.
namespace pcache::client {

struct Publication {
  NodeRef directory;
  std::string name;
  std::string label;        // Kept with the file until its bytes change.
  bool no_replace = false;  // Fail with kExists if the name is taken.
  // Fail with kNotFound or kConflict unless the name has a file of this data_version.
  std::optional<uint64_t> expected;
  bool part = false;  // It is only to be joined, so a lack of copies is not waited out.
};

// One link's publishing. Thread-safe.
class Publisher {
 public:
  explicit Publisher(const Services& services) : services_(services) {}

  // Publishes the parts' bytes end to end, and copies none. They must have been published in a
  // directory that is kept from the origin, and are left as they are. Fails with kStale if one has
  // changed, and kNotCached if no worker has it any longer.
  [[nodiscard]] Status Join(const NodeRef& directory, std::span<const Node> parts,
                            const Publication& publication);

  // Unlinks the name, or fails with kConflict if it no longer has that data_version.
  [[nodiscard]] Status Withdraw(const NodeRef& directory, std::string_view name, uint64_t expected);
  // Unlinks it, or fails with kConflict if it has been written or is no longer at `path`.
  [[nodiscard]] Status Expire(const Node& node, const std::string& path);

 private:
  friend class Draft;

  Status JoinInto(const NodeRef& staged, std::span<const Node> parts,
                  const Publication& publication);
  // Says whether any of it is short of copies.
  Result<bool> Hold(pb::FlushBlobsRequest flush);
  pb::PublishRequest RequestFor(const Publication& publication, bool short_of_copies) const;
  Status Settle(const pb::PublishRequest& request, const pb::NodeReply& reply, bool short_of_copies,
                const std::function<bool()>& has_its_copies);

  const Services& services_;
};

// A file that has no name yet. Unless it is published it leaves nothing behind, even after a crash.
// For one thread at a time.
class Draft {
 public:
  explicit Draft(Publisher& publisher);
  ~Draft();
  Draft(const Draft&) = delete;
  Draft& operator=(const Draft&) = delete;

  [[nodiscard]] Status Append(ByteView bytes);
  [[nodiscard]] uint64_t size() const { return extents_.bytes(); }

  // May be tried again after kStale, which means that the directory has gone.
  [[nodiscard]] Status Publish(const Publication& publication);

 private:
  Publisher& publisher_;
  Session& session_;
  const LeaseId lease_;
  BlobWriter blobs_;
  ExtentMap extents_;
  bool in_doubt_ = false;  // A request to publish it may still be on its way.
};

}  // namespace pcache::client
