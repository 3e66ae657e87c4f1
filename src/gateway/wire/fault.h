#pragma once

#include "base/result.h"

// S3's errors.
namespace pcache::gateway {

struct FaultKind {
  uint16_t status = 0;
  std::string_view code;

  bool operator==(const FaultKind&) const = default;
};

inline constexpr FaultKind kAuthorizationHeaderMalformed{400, "AuthorizationHeaderMalformed"};
inline constexpr FaultKind kAuthorizationQueryError{400, "AuthorizationQueryParametersError"};
inline constexpr FaultKind kBadDigest{400, "BadDigest"};
inline constexpr FaultKind kBadRequest{400, "BadRequest"};
inline constexpr FaultKind kEntityTooLarge{400, "EntityTooLarge"};
inline constexpr FaultKind kEntityTooSmall{400, "EntityTooSmall"};
inline constexpr FaultKind kHeadersTooLarge{400, "RequestHeaderSectionTooLarge"};
inline constexpr FaultKind kIncompleteBody{400, "IncompleteBody"};
inline constexpr FaultKind kInvalidArgument{400, "InvalidArgument"};
inline constexpr FaultKind kInvalidBucketName{400, "InvalidBucketName"};
inline constexpr FaultKind kInvalidDigest{400, "InvalidDigest"};
inline constexpr FaultKind kInvalidPart{400, "InvalidPart"};
inline constexpr FaultKind kInvalidPartOrder{400, "InvalidPartOrder"};
inline constexpr FaultKind kInvalidRequest{400, "InvalidRequest"};
inline constexpr FaultKind kInvalidUri{400, "InvalidURI"};
inline constexpr FaultKind kKeyTooLong{400, "KeyTooLongError"};
inline constexpr FaultKind kMalformedTrailer{400, "MalformedTrailerError"};
inline constexpr FaultKind kMalformedXml{400, "MalformedXML"};
inline constexpr FaultKind kMessageTooLong{400, "MaxMessageLengthExceeded"};
inline constexpr FaultKind kMetadataTooLarge{400, "MetadataTooLarge"};
inline constexpr FaultKind kRequestTimeout{400, "RequestTimeout"};
inline constexpr FaultKind kSha256Mismatch{400, "XAmzContentSHA256Mismatch"};
inline constexpr FaultKind kAccessDenied{403, "AccessDenied"};
inline constexpr FaultKind kInvalidAccessKey{403, "InvalidAccessKeyId"};
inline constexpr FaultKind kSignatureMismatch{403, "SignatureDoesNotMatch"};
inline constexpr FaultKind kTimeTooSkewed{403, "RequestTimeTooSkewed"};
inline constexpr FaultKind kNoSuchBucket{404, "NoSuchBucket"};
inline constexpr FaultKind kNoSuchKey{404, "NoSuchKey"};
inline constexpr FaultKind kNoSuchUpload{404, "NoSuchUpload"};
inline constexpr FaultKind kMethodNotAllowed{405, "MethodNotAllowed"};
inline constexpr FaultKind kBucketAlreadyExists{409, "BucketAlreadyExists"};
inline constexpr FaultKind kBucketNotEmpty{409, "BucketNotEmpty"};
inline constexpr FaultKind kConditionalConflict{409, "ConditionalRequestConflict"};
inline constexpr FaultKind kMissingContentLength{411, "MissingContentLength"};
inline constexpr FaultKind kPreconditionFailed{412, "PreconditionFailed"};
inline constexpr FaultKind kQuotaExceeded{403, "QuotaExceeded"};
inline constexpr FaultKind kInvalidPartNumber{416, "InvalidPartNumber"};
inline constexpr FaultKind kInvalidRange{416, "InvalidRange"};
inline constexpr FaultKind kInternalError{500, "InternalError"};
inline constexpr FaultKind kNotImplemented{501, "NotImplemented"};
inline constexpr FaultKind kServiceUnavailable{503, "ServiceUnavailable"};
inline constexpr FaultKind kSlowDown{503, "SlowDown"};

struct Fault {
  Fault(FaultKind which, std::string why) : kind(which), message(std::move(why)) {}
  // The one place where PCache's codes become S3's. Implicit, so that PCACHE_TRY converts.
  Fault(Error error);  // NOLINT(google-explicit-constructor)

  FaultKind kind;
  std::string message;
  std::string_view condition;  // The name of the header that did not hold, if any.
};

template <typename T = void>
using Outcome = std::expected<T, Fault>;

template <typename... Args>
[[nodiscard]] std::unexpected<Fault> Refuse(FaultKind kind, fmt::format_string<Args...> format,
                                            Args&&... args) {
  return std::unexpected(Fault(kind, fmt::format(format, std::forward<Args>(args)...)));
}

template <typename T>
[[nodiscard]] bool Is(const Outcome<T>& outcome, FaultKind kind) {
  return !outcome && outcome.error().kind == kind;
}
using pcache::Is;

}  // namespace pcache::gateway

// Lets PCACHE_TRY take an Outcome.
namespace pcache::detail {
template <typename T>
T Unwrap(gateway::Outcome<T>&& outcome) {
  return *std::move(outcome);
}
inline void Unwrap(gateway::Outcome<>&& /*outcome*/) {}
}  // namespace pcache::detail
