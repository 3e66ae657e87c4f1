#pragma once

#include "origin/s3/bucket.h"

namespace pcache::origin::s3 {

// Origin::Read. Trusts what the answer says it holds, not that If-Match and Range were obeyed.
[[nodiscard]] Status ReadRange(Bucket& bucket, std::string_view key, std::string_view version,
                               ByteRange range, const Origin::Sink& sink);

}  // namespace pcache::origin::s3
