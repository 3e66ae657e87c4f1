#pragma once

#include <functional>
#include <string>
#include <string_view>

#include "cluster/link_channel.h"
#include "jobs/datasets/context.h"
#include "jobs/datasets/fold/inventory.h"

namespace pcache::jobs::fold {

// The directory at the job's path. Its mode lets in nobody whom the directories above it keep out.
// Follows no symbolic link, and so cannot leave a key's scope.
[[nodiscard]] Result<client::Node> FindSource(const DatasetContext& context);

// The tree that is being folded. It speaks to the master and the workers directly, so that reading
// a file costs no call to the master and gives exactly the bytes that were listed. Thread-safe.
class Source {
 public:
  using Read = std::function<Status(uint64_t offset, ByteBuffer out)>;
  using Use = std::function<Status(const pb::Content& content, const Read& read)>;

  Source(const DatasetContext& context, LinkId link, uint64_t read_ahead_bytes)
      : context_(context),
        master_(context.client.master(), link),
        read_ahead_bytes_(read_ahead_bytes) {}

  // Lists the whole tree from the origin again, into `inventory`, and seals that. `count` is told
  // of the files and links as they are found.
  [[nodiscard]] Status Survey(SortedTable& inventory,
                              const std::function<void(uint64_t files, uint64_t bytes)>& count);

  // Lets `use` read a regular file. If that fails and the same bytes are now elsewhere, as after an
  // upload, it is called once more. Errors name the file.
  [[nodiscard]] Status WithContent(const Item& file, const Use& use);
  // Learns where a file's bytes are now.
  [[nodiscard]] Status Update(Item& file);

  // Reports that the node at `path` "changed" or the like, and returns what the job then ends with.
  std::unexpected<Error> Blame(std::string_view path, std::string_view what);

 private:
  class Surveyor;

  [[nodiscard]] Status UseContent(const pb::Content& content, const Use& use);

  const DatasetContext& context_;
  cluster::LinkChannel master_;
  const uint64_t read_ahead_bytes_;
};

// Sets a place's stamp, digest, size and pieces, reading the file a piece at a time.
[[nodiscard]] Result<pb::FoldPlace> Measure(const pb::Content& content, const Source::Read& read);

}  // namespace pcache::jobs::fold
