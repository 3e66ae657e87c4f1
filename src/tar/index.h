#pragma once

#include <cstdint>
#include <functional>

#include "base/bytes.h"
#include "base/result.h"
#include "tar/member.h"

namespace pcache::tar {

// Gives the archive's next bytes, any number of them, which stay valid until it is called again.
// None means the end.
using ReadNext = std::function<Result<ByteView>()>;
using VisitMember = std::function<Status(const Member&)>;

// Reads a GNU, PAX or ustar archive once, to its last byte, and visits its members as they come.
// Names are bytes, whatever the locale. An error from either callback ends it and is returned as it
// is. What has been visited counts only if this succeeds. Errors name the member, not the archive:
//   kInvalid      not a tar archive; a path that is absolute, has "..", or is too long
//   kCorrupt      cut short, even between members; a damaged header; anything after the end
//   kUnsupported  compressed; a sparse file, a device, a pipe, or part of a file from another
//   volume
[[nodiscard]] Status Index(const ReadNext& read, const VisitMember& visit);

}  // namespace pcache::tar
