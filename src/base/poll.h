#pragma once

#include <poll.h>

#include <cstdint>

#include "base/clock.h"

namespace pcache {

// Whether a descriptor has any of the events, or has failed, within `wait`.
[[nodiscard]] inline bool IsReady(int descriptor, int16_t events, Duration wait = {}) {
  pollfd state{.fd = descriptor, .events = events};
  return poll(&state, 1, static_cast<int>(wait / 1ms)) > 0;
}

}  // namespace pcache
