#pragma once

#include <set>
#include <vector>

#include "base/ids.h"
#include "rpc/channel.h"

namespace pcache::jobs {

// What one link's files need the workers to hold.
struct DirtyFiles {
  struct Need {
    BlobId blob;
    uint32_t stripe = 0;
    // From the stripe's start: for the file's content, and for what it would be rolled back to.
    uint32_t content_length = 0;
    uint32_t fallback_length = 0;
  };
  struct File {
    Ino ino = 0;
    uint64_t sequence = 0;
    std::vector<Need> needs;
  };

  std::vector<File> files;
  std::set<Ino> missing;  // Those that stand reported as lost.
};

// `master` is the link's. Gives up on one that does not answer within seconds.
[[nodiscard]] Result<DirtyFiles> ListDirtyFiles(rpc::Channel& master);

}  // namespace pcache::jobs
