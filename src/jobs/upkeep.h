#pragma once

#include <memory>

#include "client/client.h"
#include "origin/origin.h"

namespace pcache::jobs {

// The standing jobs of a node: persisting changes, and collecting what nothing needs any more.
// Stops when destroyed; unfinished work resumes at the next start.
class Upkeep {
 public:
  virtual ~Upkeep() = default;
};

// First rolls back the files whose unsynced bytes did not survive, so call it before serving
// anyone. `client` must outlive the result.
[[nodiscard]] Result<std::unique_ptr<Upkeep>> StartUpkeep(client::LinkClient& client,
                                                          const origin::Resolver& origins);

}  // namespace pcache::jobs
