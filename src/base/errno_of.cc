#include "base/errno_of.h"

#include <cerrno>

namespace pcache {

int ErrnoOf(Code code) {
  switch (code) {
    case Code::kInvalid:
      return EINVAL;
    case Code::kNotFound:
      return ENOENT;
    case Code::kExists:
      return EEXIST;
    case Code::kNotDirectory:
      return ENOTDIR;
    case Code::kIsDirectory:
      return EISDIR;
    case Code::kNotEmpty:
      return ENOTEMPTY;
    case Code::kNameTooLong:
      return ENAMETOOLONG;
    case Code::kTooManyLinks:
      return EMLINK;
    case Code::kTooLarge:
      return EFBIG;
    case Code::kNoAttribute:
      return ENODATA;
    case Code::kReadOnly:
      return EROFS;
    case Code::kDenied:
      return EACCES;
    case Code::kNotPermitted:
      return EPERM;
    case Code::kNoSpace:
      return ENOSPC;
    case Code::kQuota:
      return EDQUOT;
    case Code::kStale:
      return ESTALE;
    case Code::kInterrupted:
      return EINTR;
    case Code::kWouldBlock:
      return EAGAIN;
    case Code::kUnsupported:
      return EOPNOTSUPP;
    case Code::kCrossLink:
      return EXDEV;
    case Code::kLoop:
      return ELOOP;
    case Code::kInternal:
    case Code::kIo:
    case Code::kCorrupt:
    case Code::kNotCached:
    case Code::kConflict:
    case Code::kUnavailable:
    case Code::kUnreachable:
    case Code::kLeaseExpired:
      break;
  }
  return EIO;
}

}  // namespace pcache
