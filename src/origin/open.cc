#include "origin/open.h"

#include <algorithm>
#include <cctype>
#include <filesystem>

#include "base/limits.h"
#include "origin/directory/directory_origin.h"
#include "origin/elsewhere.h"
#include "origin/http/url.h"
#include "origin/s3/s3_origin.h"

namespace pcache::origin {
namespace {

constexpr std::string_view kS3Scheme = "s3://";
constexpr std::string_view kFileScheme = "file://";
constexpr size_t kMinBucketBytes = 3;
// New buckets stop at 63, but old ones on AWS do not.
constexpr size_t kMaxBucketBytes = 255;
// Leaves room for the keys of PCache's own objects.
constexpr size_t kMaxPrefixBytes = kMaxKeyBytes - 256;

std::string_view WithoutFinalSlashes(std::string_view text) {
  while (text.ends_with('/')) text.remove_suffix(1);
  return text;
}

bool IsBucketCharacter(char c) {
  return std::isalnum(static_cast<unsigned char>(c)) != 0 || c == '-' || c == '.' || c == '_';
}

Result<std::string> CanonicalS3Url(std::string_view location) {
  location = WithoutFinalSlashes(location);
  const std::string_view bucket = location.substr(0, location.find('/'));
  if (bucket.contains(':') || bucket.contains('@')) {
    // Not echoed: it may hold a secret.
    return Fail(Code::kInvalid,
                "an s3:// URL holds no host, port or key; write s3://BUCKET/PREFIX, and give the "
                "server with --endpoint and the key with --credentials");
  }
  if (bucket.size() < kMinBucketBytes || bucket.size() > kMaxBucketBytes ||
      !std::ranges::all_of(bucket, IsBucketCharacter)) {
    return Fail(Code::kInvalid,
                "'{}' is not a bucket name; write s3://BUCKET/PREFIX, where BUCKET has three or "
                "more letters, digits, dots or hyphens",
                bucket);
  }
  const std::string prefix = fmt::format("{}/", location.substr(bucket.size()));
  if (prefix.contains("//") || prefix.contains("/./") || prefix.contains("/../")) {
    return Fail(Code::kInvalid, "the prefix of s3://{} has an empty, '.' or '..' part; remove it",
                location);
  }
  if (prefix.size() > kMaxPrefixBytes) {
    return Fail(Code::kInvalid, "the prefix is longer than {} bytes; use a shorter one",
                kMaxPrefixBytes);
  }
  return fmt::format("{}{}", kS3Scheme, location);
}

Result<std::string> CanonicalFileUrl(std::string_view path) {
  std::error_code error;
  std::filesystem::path resolved = std::filesystem::absolute(path, error);
  if (!error) resolved = std::filesystem::weakly_canonical(resolved, error);
  if (error) {
    return Fail(Code::kInvalid, "cannot resolve {}: {}; check the path", path, error.message());
  }
  const std::string_view trimmed = WithoutFinalSlashes(resolved.native());
  return fmt::format("{}{}", kFileScheme, trimmed.empty() ? "/" : trimmed);
}

Result<std::shared_ptr<Origin>> OpenAt(Address address, std::string_view source,
                                       uint64_t memory_bytes) {
  address.url = PCACHE_TRY(CanonicalUrl(source));
  if (address.url.starts_with(kFileScheme)) {
    return directory::OpenDirectoryOrigin(address.url.substr(kFileScheme.size()));
  }
  return s3::OpenS3Origin(PCACHE_TRY(s3::ResolveSettings(address, aws::ProcessEnvironment())),
                          memory_bytes);
}

}  // namespace

Result<std::string> CanonicalUrl(std::string_view source) {
  if (source.empty() || source.contains('\0')) {
    return Fail(Code::kInvalid, "no origin given; use s3://BUCKET/PREFIX or a directory");
  }
  const size_t colon = source.find(":/");
  if (colon == std::string_view::npos || source.find('/') < colon) return CanonicalFileUrl(source);

  const std::string scheme = http::Lowercase(source.substr(0, colon));
  const std::string_view rest = source.substr(colon + 1);
  if (scheme == "s3") {
    if (rest.starts_with("//")) return CanonicalS3Url(rest.substr(2));
    return Fail(Code::kInvalid, "a slash is missing after 's3:'; write s3://BUCKET/PREFIX");
  }
  if (scheme == "file") {
    if (rest.starts_with("///")) return CanonicalFileUrl(rest.substr(2));
    return Fail(Code::kInvalid, "{} is not an absolute file URL; write file:///PATH", source);
  }
  return Fail(Code::kInvalid,
              "{}:// is not a kind of origin; use a directory, file:///PATH or s3://BUCKET/PREFIX "
              "(with --endpoint for a service other than AWS)",
              scheme);
}

Result<std::shared_ptr<Origin>> Open(const Address& address, uint64_t memory_bytes) {
  const auto open = [address, memory_bytes](std::string_view url) {
    return OpenAt(address, url, memory_bytes);
  };
  return WithElsewhere(PCACHE_TRY(open(address.url)), open);
}

}  // namespace pcache::origin
