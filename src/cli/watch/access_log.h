#pragma once

#include <functional>
#include <string>

#include "base/result.h"
#include "proto/trace.pb.h"

namespace pcache::cli {

// An access log is lines of JSON: a heading, and then one for each request. docs/troubleshooting.md
// has the members.

[[nodiscard]] std::string AccessLogHeading(uint64_t cache_bytes);
[[nodiscard]] std::string AccessLogLine(const pb::TraceEvent& event);

// Returns the size of the cache that it was recorded on. A last line that is cut short is left out.
[[nodiscard]] Result<uint64_t> ReadAccessLog(
    const std::string& path, const std::function<Status(const pb::TraceEvent&)>& visit);

}  // namespace pcache::cli
