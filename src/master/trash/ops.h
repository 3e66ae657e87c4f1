#pragma once

#include "base/result.h"
#include "master/context.h"
#include "proto/common.pb.h"
#include "proto/trash.pb.h"

namespace pcache::master {

// What users do with the trash. proto/trash.proto has the contracts.

[[nodiscard]] Result<pb::ListTrashReply> ListTrash(Context& context,
                                                   const pb::ListTrashRequest& request);
[[nodiscard]] Result<pb::Empty> Restore(Context& context, const pb::RestoreRequest& request);
[[nodiscard]] Result<pb::Empty> EmptyTrash(Context& context, const pb::EmptyTrashRequest& request);

// Deletes the items whose time is up. Safe to repeat or to interrupt.
[[nodiscard]] Status ExpireTrash(Context& context);

}  // namespace pcache::master
