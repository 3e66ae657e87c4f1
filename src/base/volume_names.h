#pragma once

#include <string_view>

namespace pcache {

// A mount that serves volumes has this socket in every directory, where it is not listed. So a pod
// that sees only a part of the mount can still reach the CSI driver.
inline constexpr std::string_view kVolumeSocketName = ".pcache.sock";
// Binding any name that starts so, in the mount's root, binds that socket.
inline constexpr std::string_view kVolumeBindingPrefix = ".pcache.sock-";

}  // namespace pcache
