#pragma once

#include "master/context.h"

namespace pcache::master {

// If the store is near its quota, drops some of the listings that have gone unused for longest.
// Nothing is lost: the origin and the sidecars say it all again, though with new inode numbers for
// files where the directory was changed through PCache.
[[nodiscard]] Status DropColdListings(Context& context);

// Holds a new listing back for a while, and drops others, if the store is filling too fast.
[[nodiscard]] Status AwaitRoomForListing(Context& context);

}  // namespace pcache::master
