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
