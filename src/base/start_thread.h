#pragma once

#include <functional>
#include <thread>

namespace pcache {

// Starts a thread that takes no signal but its own faults. The rest belong to whoever owns the
// process, which may be a program that only uses our library.
[[nodiscard]] std::thread StartThread(std::move_only_function<void()> body);

}  // namespace pcache
