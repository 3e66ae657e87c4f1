#include "fuse/wire/message.h"

#include <cerrno>

#include "base/limits.h"

namespace pcache::fuse {

Result<Request> Request::Parse(ByteBuffer buffer, size_t length) {
  Request request;
  request.rest_ = buffer.first(length);
  request.scratch_ = buffer.subspan(length);
  request.header_ = PCACHE_TRY(request.Take<fuse_in_header>());
  if (request.header_.len != length) {
    return Fail(Code::kInvalid, "a request of {} bytes claims {}", length, request.header_.len);
  }
  return request;
}

Result<ByteView> Request::TakeBytes(size_t count) {
  if (count > rest_.size()) return Fail(Code::kInvalid, "the request is cut short");
  const ByteView taken = rest_.first(count);
  rest_ = rest_.subspan(count);
  return taken;
}

Result<std::string_view> Request::TakeString() {
  const std::string_view text = AsText(rest_);
  const size_t end = text.find('\0');
  if (end == std::string_view::npos) return Fail(Code::kInvalid, "a string has no end");
  rest_ = rest_.subspan(end + 1);
  return text.substr(0, end);
}

Result<std::string_view> Request::TakeName() {
  const std::string_view name = PCACHE_TRY(TakeString());
  if (name.size() > kMaxNameBytes) {
    return Fail(Code::kNameTooLong, "a name may have at most {} bytes", kMaxNameBytes);
  }
  return name;
}

}  // namespace pcache::fuse
