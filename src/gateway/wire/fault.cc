#include "gateway/wire/fault.h"

namespace pcache::gateway {
namespace {

FaultKind KindOf(Code code) {
  switch (code) {
    case Code::kInvalid:
      return kInvalidArgument;
    case Code::kIsDirectory:
    case Code::kNotDirectory:
    case Code::kCrossLink:
    case Code::kLoop:
      return kInvalidRequest;
    case Code::kNameTooLong:
      return kKeyTooLong;
    case Code::kTooLarge:
      return kEntityTooLarge;
    case Code::kReadOnly:
    case Code::kDenied:
    case Code::kNotPermitted:
      return kAccessDenied;
    case Code::kUnsupported:
      return kNotImplemented;
    case Code::kQuota:
      return kQuotaExceeded;
    case Code::kNoSpace:
      return kSlowDown;
    // Whoever means a 404 says so. Here these are races, which clients try again.
    case Code::kNotFound:
    case Code::kStale:
    case Code::kConflict:
    case Code::kUnavailable:
    case Code::kUnreachable:
    case Code::kInterrupted:
    case Code::kLeaseExpired:
      return kServiceUnavailable;
    default:
      return kInternalError;
  }
}

}  // namespace

Fault::Fault(Error error) : kind(KindOf(error.code)), message(std::move(error.message)) {}

}  // namespace pcache::gateway
