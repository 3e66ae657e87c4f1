#pragma once

#include <memory>

#include "origin/origin.h"
#include "origin/s3/settings.h"

namespace pcache::origin::s3 {

// An origin over a bucket of S3 or one of its relatives. Uploads buffer at most `memory_bytes`.
[[nodiscard]] std::shared_ptr<Origin> OpenS3Origin(Settings settings, uint64_t memory_bytes);

}  // namespace pcache::origin::s3
