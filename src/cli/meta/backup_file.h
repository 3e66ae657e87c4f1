#pragma once

#include <functional>
#include <string>

#include "base/result.h"
#include "proto/meta.pb.h"

namespace pcache::cli {

// A backup of the metadata, as docs/formats/backup.md describes it.

// Takes pages up to the last. The file appears whole, for its owner alone, or not at all; and never
// in place of another.
[[nodiscard]] Status WriteBackup(const std::string& path,
                                 const std::function<Result<pb::DumpPage>()>& next);

// Fails with kCorrupt or kUnsupported, perhaps after some pages have been visited.
[[nodiscard]] Status ReadBackup(const std::string& path,
                                const std::function<Status(const pb::DumpPage&)>& visit);

}  // namespace pcache::cli
