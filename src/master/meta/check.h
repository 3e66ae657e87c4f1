#pragma once

#include "base/result.h"
#include "master/context.h"
#include "proto/meta.pb.h"

namespace pcache::master {

// Checks a link's records against each other, as of one revision, and looks in the origin for
// copies that nothing needs. The link stays in use meanwhile. A repair never takes away a file's
// bytes.
[[nodiscard]] Result<pb::CheckReply> CheckLink(Context& context, const pb::CheckRequest& request);

}  // namespace pcache::master
