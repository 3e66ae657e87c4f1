#pragma once

#include "fuse/session.h"
#include "fuse/wire/message.h"

namespace pcache::fuse {

// Answers any request but INIT and INTERRUPT, which belong to the wire. It needs no kernel.
[[nodiscard]] Reply Dispatch(Session& session, Request& request);

}  // namespace pcache::fuse
