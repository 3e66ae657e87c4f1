#pragma once

#include <cstring>
#include <string>
#include <string_view>
#include <variant>

#include "base/bytes.h"
#include "base/errno_of.h"
#include "base/result.h"
#include "fuse/wire/protocol.h"

namespace pcache::fuse {

// What outlives a daemon of the request that one of its threads had in hand.
struct Progress {
  uint64_t request = 0;      // The kernel's number for it. The rest is valid once this is set.
  uint64_t sequence = 0;     // With `slot`, the id of the change that it makes.
  uint64_t appended_at = 0;  // Plus 1.
  uint32_t slot = 0;
  uint16_t attempts = 0;
  uint16_t interrupted = 0;
};
static_assert(sizeof(Progress) == 32);

// One request from the kernel. It points into the buffer it was parsed from. The Take methods
// consume its arguments in order, and fail with kInvalid if it is too short.
class Request {
 public:
  // The request fills the first `length` bytes of `buffer`.
  [[nodiscard]] static Result<Request> Parse(ByteBuffer buffer, size_t length);

  [[nodiscard]] const fuse_in_header& header() const { return header_; }
  [[nodiscard]] NodeId node() const { return header_.nodeid; }
  // The arguments that have not been taken.
  [[nodiscard]] ByteView rest() const { return rest_; }
  // The remainder of the buffer, free for a large reply.
  [[nodiscard]] ByteBuffer scratch() const { return scratch_; }

  // Null unless a later daemon could take the request over.
  [[nodiscard]] Progress* progress() const { return progress_; }
  void set_progress(Progress* progress) { progress_ = progress; }

  [[nodiscard]] Result<ByteView> TakeBytes(size_t count);
  [[nodiscard]] Result<std::string_view> TakeString();
  // Also fails with kNameTooLong.
  [[nodiscard]] Result<std::string_view> TakeName();

  template <typename T>
  [[nodiscard]] Result<T> Take() {
    const ByteView bytes = PCACHE_TRY(TakeBytes(sizeof(T)));
    T value{};
    std::memcpy(&value, bytes.data(), sizeof(T));
    return value;
  }

 private:
  fuse_in_header header_{};
  ByteView rest_;
  ByteBuffer scratch_;
  Progress* progress_ = nullptr;
};

// Bytes to be sent straight from a file, which stays open until the reply has gone.
struct FileSlice {
  int fd = -1;
  ByteRange range;
};

struct Reply {
  // The kernel expects no answer.
  struct None {};

  int error = 0;  // An errno.
  std::variant<std::string, ByteView, FileSlice, None> body;

  [[nodiscard]] static Reply Errno(int error) { return {.error = error}; }

  // The structures, one after another.
  template <typename... Parts>
  [[nodiscard]] static Reply Of(const Parts&... parts) {
    std::string bytes;
    (bytes.append(AsText(BytesOf(parts))), ...);
    return {.body = std::move(bytes)};
  }
};

}  // namespace pcache::fuse
