#pragma once

#include "origin/s3/write_path.h"

namespace pcache::origin::s3 {

// Origin::Put: one PUT, one copy on the service's side, or parts that are each sent or copied.
// `source` is the bucket that has the upload's base.
[[nodiscard]] Result<Object> PutObject(WritePath& path, Bucket& source, const Upload& upload);

// Origin::Delete.
[[nodiscard]] Status DeleteObject(WritePath& path, std::string_view key,
                                  const Precondition& version);

}  // namespace pcache::origin::s3
