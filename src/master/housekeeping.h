#pragma once

#include "master/context.h"

namespace pcache::master {

// One pass over the chores that nobody waits for: clearing away removed directories, attaching
// renamed ones, and folding idle rows. Each is safe to repeat or to interrupt.
[[nodiscard]] Status KeepHouse(Context& context);

}  // namespace pcache::master
