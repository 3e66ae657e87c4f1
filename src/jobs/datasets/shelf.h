#pragma once

#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/unique_fd.h"
#include "dataset/manifest.h"
#include "dataset/manifest_writer.h"
#include "origin/origin.h"
#include "proto/dataset.pb.h"
#include "proto/inode.pb.h"
#include "proto/job.pb.h"
#include "rpc/channel.h"

// A shelf is one dataset's place in an origin (docs/formats/dataset.md). A version exists from the
// moment that its record is there; the master's table follows. So jobs on one dataset may crash at
// any point, and may run at once, even in different PCaches.
namespace pcache::jobs {

// What a dataset's job works with. It must outlive all that is made from it.
struct Site {
  rpc::Channel& master;
  origin::Resolver origins;
  std::string scratch_directory;
  const pb::Job& job;  // As claimed.
};

// An object, copied to a nameless scratch file and mapped.
class Download {
 public:
  virtual ~Download() = default;
  [[nodiscard]] virtual ByteView bytes() const = 0;
};

struct LoadedManifest {
  std::unique_ptr<Download> download;
  std::unique_ptr<dataset::Manifest> manifest;
};

// The next version of the job's dataset, while it is being made. A job that is resumed gets the
// same draft. Until it ends, nothing that it has stored or that its parent needs is swept.
// Thread-safe, except that Publish and Discard must come after every other call.
class Draft {
 public:
  // What is to be published, besides what the job and the manifest say.
  struct Contents {
    dataset::WrittenManifest manifest;
    UniqueFd stamps;  // Optional: a file, stored whole for the next draft's LoadParentStamps.
    uint64_t added_bytes = 0;
  };

  virtual ~Draft() = default;

  // Its path is "/" on one node.
  [[nodiscard]] virtual const pb::Link& link() const = 0;
  // The link's. It also takes the keys of objects at a --packs URL.
  [[nodiscard]] virtual origin::Origin& origin() const = 0;

  // Set if an earlier run of this job had published. Nothing is then left to do.
  [[nodiscard]] virtual const std::optional<pb::DatasetVersion>& published() const = 0;

  // The latest version when the job first began.
  [[nodiscard]] virtual const std::optional<pb::DatasetVersion>& parent() const = 0;
  // There must be a parent. The manifest has been checked throughout.
  [[nodiscard]] virtual Result<LoadedManifest> LoadParentManifest() = 0;
  // Null if there is no parent, or it has no stamps.
  [[nodiscard]] virtual Result<std::unique_ptr<Download>> LoadParentStamps() = 0;

  // Stores a pack or a copy under a key that has never been used. Give `size` and `read` and, for a
  // copy on the origin's side, `base` and `unchanged`.
  [[nodiscard]] virtual Result<dataset::Object> Store(dataset::Object::Kind kind,
                                                      origin::Upload upload) = 0;

  // Notes are how a job tells its next run what it has done. They last until the draft ends.
  [[nodiscard]] virtual Status AddNote(std::string_view note) = 0;
  // Those of every run so far, in no order.
  [[nodiscard]] virtual Result<std::vector<origin::Object>> ListNotes() = 0;
  [[nodiscard]] virtual Result<std::string> ReadNote(const origin::Object& note) = 0;

  // Keeps an ordinary object's present bytes readable whatever is done to its key through PCache.
  // A kForeign object must be held before it is read.
  [[nodiscard]] virtual Status Hold(const dataset::Object& object) = 0;

  // Gives the version its number, and frees whatever was stored that it does not need. After an
  // error call Discard, which leaves the version alone if it did come to exist.
  [[nodiscard]] virtual Result<pb::DatasetVersion> Publish(Contents contents) = 0;
  // Frees what was stored, if the job has failed or been cancelled. Does nothing if the job is only
  // being interrupted, to be resumed. What it cannot free is left for `dataset rm`.
  virtual void Discard() = 0;
};

// `source` is the directory of the namespace that the version is made of, with no symbolic link in
// it; it chooses the link. The name, author, message and --packs URL are the job's. Refuses, saying
// why: a name that belongs to another link or lies beyond the job's key, one that the origin has
// and this PCache has not recovered, another --packs URL than before, and a read-only link with
// none.
[[nodiscard]] Result<std::unique_ptr<Draft>> BeginDraft(const Site& site, std::string_view source);

}  // namespace pcache::jobs
