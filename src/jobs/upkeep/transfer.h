#pragma once

#include "client/client.h"
#include "origin/origin.h"
#include "proto/upkeep.pb.h"

namespace pcache::jobs {

// Does one piece of the master's work at the origin, and says how it ended. An error means that it
// is worth trying again, and that it may have happened all the same.
[[nodiscard]] Result<pb::FinishWorkRequest> Transfer(client::LinkClient& client,
                                                     origin::Origin& origin, const pb::Work& work);

}  // namespace pcache::jobs
