#pragma once

#include <memory>
#include <string>

#include "client/client.h"

namespace pcache::client {

struct TreeOptions {
  // Other users come through this door, and it checks modes. Each dataset's directory then admits
  // only those whom the directories above its sources do.
  bool shared = false;
  // Where the client's root is in the namespace. Only a shared tree needs it.
  std::string root = "/";
  // Adds the socket of base/volume_names.h.
  bool volume_socket = false;
};

// Adds the read-only directory `.datasets` (dataset/names.h) to the client's root, where it can be
// looked up but is not listed. It hides anything else of that name there.
//
// Nothing inside a version asks the master, not even CatchUpAt. Which versions there are and what
// tags mean may be a second old, except after CatchUp and in listings; a name is reported
// missing only by the master.
//
// An entry of a version has the inode number dataset::InodeNumberOf, the manifest's mode and
// owners, one link, and its mtime as all three times. The top directory's are when it was made.
[[nodiscard]] std::unique_ptr<Client> WithDatasets(std::unique_ptr<Client> client,
                                                   const TreeOptions& options = {});
// The same, for a client that outlives the result.
[[nodiscard]] std::unique_ptr<Client> WithDatasets(Client& client, const TreeOptions& options = {});

}  // namespace pcache::client
