#pragma once

#include <string>
#include <string_view>

#include "cli/json.h"
#include "cli/session.h"
#include "proto/job.pb.h"

// How jobs are shown and followed.
namespace pcache::cli {

[[nodiscard]] std::string_view NameOf(pb::Job::Kind kind);
[[nodiscard]] std::string_view NameOf(pb::Job::State state);
[[nodiscard]] Json ToJson(const pb::Job& job);

// Waits for the job to end, showing progress, and reports on it. Fails unless it did everything.
// An interrupt ends the wait and leaves the job running.
[[nodiscard]] Status FollowJob(const Session& session, uint64_t id, bool json);

}  // namespace pcache::cli
