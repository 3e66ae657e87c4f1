#pragma once

#include <chrono>
#include <cstdint>

namespace pcache {

using namespace std::chrono_literals;

using Duration = std::chrono::nanoseconds;
using Instant = std::chrono::steady_clock::time_point;

// For timeouts and rates inside one process.
inline Instant Now() { return std::chrono::steady_clock::now(); }

// The time that is stored or compared between processes. Tests pass in one they can advance.
class Clock {
 public:
  virtual ~Clock() = default;

  // Nanoseconds since 1970.
  [[nodiscard]] virtual int64_t NowNs() const {
    return Duration(std::chrono::system_clock::now().time_since_epoch()).count();
  }
};

inline const Clock& SystemClock() {
  static const Clock kClock;
  return kClock;
}

}  // namespace pcache
