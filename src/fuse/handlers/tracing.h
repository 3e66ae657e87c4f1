#pragma once

#include <string_view>

#include "fuse/session.h"
#include "fuse/wire/message.h"
#include "proto/trace.pb.h"

namespace pcache::fuse {

// What `pcache trace` shows of a request that is yet to be handled.
[[nodiscard]] pb::TraceEvent EventOf(Session& session, Request request, std::string_view operation);

// Adds what only its answer tells.
void CompleteEvent(pb::TraceEvent& event, const Request& request, const Reply& reply);

}  // namespace pcache::fuse
