#pragma once

#include <unordered_map>

#include "client/legacy.h"
#include "client/services.h"

namespace pcache::client {

// How an earlier client left a file that it had open.
struct Inheritance {
  std::optional<Error> loss;  // Of writes that it had accepted.
  Revision writing_since = 0;
  LeaseId locked_under = 0;
};

// Commits what the earlier client of this link had accepted and not committed, where it can. For a
// client that has sent no change yet.
[[nodiscard]] std::unordered_map<Ino, Inheritance> Resume(const Services& services,
                                                          const Legacy& legacy);

}  // namespace pcache::client
