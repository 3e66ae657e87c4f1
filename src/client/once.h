#pragma once

#include <cstdint>
#include <utility>

namespace pcache::client {

// While one lives, the next change of a name or an attribute that this thread makes has this id. So
// a door's successor can repeat a request that was cut short, and get the first answer.
class Once {
 public:
  // `sequence` must grow from one request in a slot to the next.
  Once(uint32_t slot, uint64_t sequence) : slot(slot), sequence(sequence) { current = this; }
  ~Once() { current = nullptr; }
  Once(const Once&) = delete;
  Once& operator=(const Once&) = delete;

  // Null if there is none, or it has been taken.
  [[nodiscard]] static const Once* Take() { return std::exchange(current, nullptr); }

  const uint32_t slot;
  const uint64_t sequence;

 private:
  static inline thread_local const Once* current = nullptr;
};

}  // namespace pcache::client
