#pragma once

#include "base/result.h"

namespace pcache {

// What a door tells a program. Whatever POSIX has no word for is EIO.
[[nodiscard]] int ErrnoOf(Code code);

}  // namespace pcache
