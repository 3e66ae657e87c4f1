#pragma once

#include <string>

#include "cli/command.h"
#include "cli/session.h"
#include "proto/job.pb.h"

// What the dataset commands that start a job have in common.
namespace pcache::cli {

inline constexpr Flag kAuthorFlag{.name = "author",
                                  .kind = Flag::Kind::kText,
                                  .value_name = "TEXT",
                                  .help = "Who made the version (USER@HOST)"};
inline constexpr Flag kMessageFlag{.name = "message",
                                   .kind = Flag::Kind::kText,
                                   .value_name = "TEXT",
                                   .help = "What to record about the version",
                                   .letter = 'm'};
inline constexpr Flag kPacksFlag{.name = "packs",
                                 .kind = Flag::Kind::kText,
                                 .value_name = "URL",
                                 .help = "Store the dataset here, and not in the link's origin"};

// A task on the dataset `name`, with whichever of the flags above and --dry-run were given.
[[nodiscard]] Result<pb::DatasetTask> TaskFrom(const Arguments& arguments, const std::string& name);

// Queues a job on `path`, which is one of the namespace, and follows it unless --detach.
[[nodiscard]] Status RunDatasetJob(const Session& session, const Arguments& arguments,
                                   pb::Job::Kind kind, const std::string& path,
                                   const pb::DatasetTask& task);

}  // namespace pcache::cli
