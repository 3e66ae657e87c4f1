#pragma once

#include <optional>
#include <vector>

#include "base/estate.h"
#include "fuse/wire/device.h"
#include "fuse/wire/message.h"

namespace pcache::fuse {

// Where one thread keeps its request. The kernel hands a request over only once, so it is read
// straight into the estate, where the next daemon finds it.
class Desk {
 public:
  // In private memory, if `estate` is null.
  Desk(Estate* estate, size_t number);
  ~Desk();
  Desk(const Desk&) = delete;
  Desk& operator=(const Desk&) = delete;

  [[nodiscard]] ByteBuffer buffer() const { return memory_.first(Device::kBufferBytes); }
  [[nodiscard]] Progress& progress() const;

  // Call before handling a request that was read into the buffer.
  void Begin(Request& request) const;
  // The request that an earlier daemon left here, if the kernel still waits for its answer.
  [[nodiscard]] std::optional<Request> Unanswered(Device& device) const;
  // The kernel fails a request if its reader is killed before it has faulted in every page for it.
  void MakeResident() const;
  // Gives back the memory that earlier requests have touched.
  void Tidy() const;

 private:
  const bool shared_;
  const size_t number_;
  ByteBuffer memory_;
};

struct Unanswered {
  size_t desk = 0;
  uint64_t request = 0;
};
[[nodiscard]] std::vector<Unanswered> FindUnanswered(Estate& estate, Device& device);

}  // namespace pcache::fuse
