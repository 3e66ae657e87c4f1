#include "base/result.h"

#include <cerrno>
#include <cstdlib>
#include <system_error>

#include "base/log.h"

namespace pcache {
namespace {

Code CodeOfErrno(int error_number) {
  switch (error_number) {
    case ENOENT:
      return Code::kNotFound;
    case EEXIST:
      return Code::kExists;
    case ENOTDIR:
      return Code::kNotDirectory;
    case EISDIR:
      return Code::kIsDirectory;
    case ENOTEMPTY:
      return Code::kNotEmpty;
    case ENAMETOOLONG:
      return Code::kNameTooLong;
    case EROFS:
      return Code::kReadOnly;
    case EACCES:
    case EPERM:
      return Code::kDenied;
    case ENOSPC:
    case EDQUOT:
      return Code::kNoSpace;
    case EINVAL:
      return Code::kInvalid;
    case ELOOP:
      return Code::kLoop;
    case ECONNREFUSED:
    case ECONNRESET:
    case EPIPE:
    case ETIMEDOUT:
      return Code::kUnavailable;
    default:
      return Code::kIo;
  }
}

}  // namespace

std::unexpected<Error> Wrap(Error cause, std::string_view attempt) {
  cause.message = fmt::format("{}: {}", attempt, cause.message);
  return std::unexpected(std::move(cause));
}

std::unexpected<Error> FailErrno(int error_number, std::string_view attempt) {
  return Fail(CodeOfErrno(error_number), "{}: {}", attempt,
              std::generic_category().message(error_number));
}

void Panic(const char* file, int line, const char* condition) {
  SetLogLevel(LogLevel::kError);  // Even a silent library says why it ends the process.
  LogError("{}:{}: broken invariant: {}", file, line, condition);
  std::abort();
}

}  // namespace pcache
