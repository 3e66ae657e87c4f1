#include "origin/s3/bucket.h"

#include <algorithm>

#include "base/limits.h"
#include "base/log.h"
#include "origin/aws/chain.h"
#include "origin/aws/sigv4.h"
#include "origin/http/fields.h"

namespace pcache::origin::s3 {
namespace {

// Nobody is listening, so waiting longer only delays a reader that could be told.
constexpr Duration kUnreachablePatience = 1s;
// A new region, then new credentials.
constexpr int kMaxCorrections = 2;

// Hangs up on a body that was asked for only in case it was an error.
class DiscardBody final : public http::Receiver {
 public:
  Status Begin(const http::Response& /*response*/) override { return {}; }
  Result<bool> Take(ByteView /*bytes*/) override { return false; }
};

}  // namespace

Bucket::Bucket(Settings settings)
    : settings_(std::move(settings)),
      codec_(settings_.provider.keys_hold_control_characters),
      stored_prefix_(codec_.ToKey(settings_.prefix)),
      client_(settings_.ca_bundle),
      credentials_(
          [this] {
            return aws::FindCredentials(settings_.credentials, settings_.environment,
                                        settings_.region, client_);
          },
          SystemClock()),
      region_(settings_.region) {}

Result<Reply> Bucket::Send(Call call) {
  const Duration first_stall_timeout = call.stall_timeout;
  const auto progress = [&] { return call.progress != nullptr ? *call.progress : 0; };
  Backoff backoff;
  while (true) {
    if (call.prepare) PCACHE_TRY(call.prepare(call));
    const uint64_t progress_before = progress();
    Reply reply = PCACHE_TRY(AttemptCorrecting(call));
    if (!reply.transient()) {
      if (reply.unauthorized()) {
        meter_.Failed(Explain(reply));
      } else {
        meter_.Answered();
      }
      return reply;
    }

    const Error error = Explain(reply);
    meter_.Failed(error);
    if (progress() != progress_before) backoff = Backoff();
    if (reply.fault == http::Fault::kStalled) call.stall_timeout = 2 * first_stall_timeout;
    const bool unreachable =
        reply.fault == http::Fault::kUnreachable || reply.fault == http::Fault::kTls;
    if (!PCACHE_TRY(backoff.Pause(unreachable ? kUnreachablePatience : call.patience))) {
      return std::unexpected(error);
    }
    meter_.CountRetry();
    LogDebug("retrying {} {}: {}", call.method, call.key.value_or(""), error.message);
  }
}

Result<Reply> Bucket::Require(Call call) {
  Reply reply = PCACHE_TRY(Send(std::move(call)));
  if (!reply.ok()) return Refusal(reply);
  return reply;
}

std::unexpected<Error> Bucket::Refusal(const Reply& reply) {
  Error error = Explain(reply);
  meter_.Refused(error);
  return std::unexpected(std::move(error));
}

Result<Reply> Bucket::HeadReply(std::string_view key) {
  const size_t stored_bytes = StoredKey(key).size();
  if (stored_bytes == 0 || stored_bytes > kMaxKeyBytes) return Fail(Code::kNotFound, "no such key");
  const Call head{.method = "HEAD", .key = std::string(key)};
  Reply reply = PCACHE_TRY(Send(head));
  if (!reply.ok() && !reply.no_such_key() && reply.error.code.empty()) {
    // A HEAD cannot say what is wrong. A GET can, and may put it right: a region, a stale token.
    DiscardBody discard;
    reply = PCACHE_TRY(Send({.key = head.key, .receiver = &discard}));
    if (reply.ok()) reply = PCACHE_TRY(Send(head));
  }
  if (reply.ok()) return reply;
  if (reply.no_such_key() || (reply.forbidden() && PCACHE_TRY(IsUnlisted(key)))) {
    return Fail(Code::kNotFound, "no such key");
  }
  return Refusal(reply);
}

// AWS answers 403 for a missing key unless the caller may list, and a right to list that is limited
// to a prefix may not count. A listing tells the two apart.
Result<bool> Bucket::IsUnlisted(std::string_view key) {
  const std::string stored = StoredKey(key);
  const Reply reply = PCACHE_TRY(
      Send({.query = {{"encoding-type", "url"}, {"max-keys", "1"}, {"prefix", stored}}}));
  const auto listing = ParseListing(reply.body);
  if (!reply.ok() || !listing) return false;
  return listing->objects.empty() ? !listing->truncated : listing->objects.front().key > stored;
}

Result<Object> Bucket::Head(std::string_view key) {
  const Reply reply = PCACHE_TRY(HeadReply(key));
  const auto size = http::ParseCount(reply.header("content-length"));
  if (!key.empty() && !key.ends_with('/') && (!size || reply.header("etag").empty())) {
    return Fail(Code::kUnavailable, "the answer has no size or no ETag; check --endpoint");
  }
  return Object{.key = std::string(key),
                .size = size.value_or(0),
                .version = VersionOfEtag(reply.header("etag")),
                .mtime_ns = http::ParseHttpDate(reply.header("last-modified")).value_or(0),
                .write_id = http::Unescape(reply.header(kWriteIdHeader))};
}

std::string Bucket::StoredKey(std::string_view key) const {
  return stored_prefix_ + codec_.ToKey(key);
}

std::string Bucket::OriginKey(std::string_view stored_key) const {
  return codec_.ToPath(stored_key.substr(stored_prefix_.size()));
}

// Repeats a request at once if its answer says how to put it right.
Result<Reply> Bucket::AttemptCorrecting(const Call& call) {
  for (int corrections = 0;; ++corrections) {
    const auto credentials = credentials_.Get();
    if (!credentials) {
      if (!Is(credentials, Code::kInterrupted)) meter_.Refused(credentials.error());
      return std::unexpected(credentials.error());
    }
    const std::string region = CurrentRegion();
    Reply reply = PCACHE_TRY(Attempt(call, **credentials, region));
    if (reply.ok() || corrections == kMaxCorrections) return reply;
    const bool bad_credentials = !reply.error.code.empty() && !reply.forbidden();
    const bool corrected =
        LearnRegion(reply, region) ||
        (reply.unauthorized() && PCACHE_TRY(credentials_.Replace(**credentials, bad_credentials)));
    if (!corrected) return reply;
    meter_.Answered();
    meter_.CountRetry();
  }
}

Result<Reply> Bucket::Attempt(const Call& call, const aws::Credentials& credentials,
                              const std::string& region) {
  const http::Request request = SignedRequest(call, credentials, region);
  PCACHE_TRY(throttle_.Enter());
  Result<http::Response> response = client_.Send(request);
  if (!response) {
    throttle_.Leave(/*throttled=*/false);
    return std::unexpected(std::move(response).error());
  }
  Reply reply = Interpret(*std::move(response));
  throttle_.Leave(reply.throttled());

  if (!reply.ok()) {
    reply.credentials_source = credentials.source;
    return reply;
  }
  meter_.CountWritten(call.body.size);
  if (const Status accepted = call.accept ? call.accept(reply) : Status(); !accepted) {
    reply.fault = http::Fault::kBroken;
    reply.fault_text = accepted.error().message;
  }
  return reply;
}

http::Request Bucket::SignedRequest(const Call& call, const aws::Credentials& credentials,
                                    const std::string& region) const {
  http::Url url = settings_.BucketUrl(region);
  if (call.key) url.path += '/' + http::EscapePath(StoredKey(*call.key));
  if (url.path.empty()) url.path = "/";
  const std::string query = http::QueryString(call.query);

  http::Request request{.method = call.method,
                        .url = query.empty() ? url.text() : url.text() + '?' + query,
                        .headers = call.headers,
                        .body = call.body,
                        .receiver = call.receiver,
                        .stall_timeout = call.stall_timeout,
                        .bypass_proxy = url.is_loopback()};
  request.headers["host"] = url.authority();
  if (!credentials.anonymous()) {
    // Bodies carry Content-MD5, which is signed; hashing them twice would add only cost.
    request.headers["x-amz-content-sha256"] = aws::kUnsignedPayload;
    aws::Sign({.method = call.method,
               .path = url.path,
               .query = query,
               .payload_hash = aws::kUnsignedPayload,
               .region = region,
               .service = "s3",
               .time_ns = SystemClock().NowNs()},
              credentials, request.headers);
  }
  // After signing, because Google's front end rewrites this header.
  const bool on_object =
      call.key && call.query.empty() && (call.method == "HEAD" || call.receiver != nullptr);
  request.headers["accept-encoding"] =
      on_object && settings_.provider.transcodes_gzip ? "gzip" : "identity";
  return request;
}

bool Bucket::LearnRegion(const Reply& reply, const std::string& used) {
  if (reply.status < http::kMultipleChoices || reply.status > http::kBadRequest) return false;
  const std::string named =
      aws::FirstSet({std::string(reply.header("x-amz-bucket-region")), reply.error.region});
  if (named == used || !IsRegionName(named)) return false;
  const std::scoped_lock lock(mutex_);
  if (std::exchange(region_, named) != named) {
    LogInfo("the bucket {} is in the region {}, not {}", settings_.bucket, named, used);
  }
  return true;
}

std::string Bucket::CurrentRegion() const {
  const std::scoped_lock lock(mutex_);
  return region_;
}

Error Bucket::Explain(const Reply& reply) const {
  return Diagnose(reply, settings_.BucketUrl(CurrentRegion()).text());
}

}  // namespace pcache::origin::s3
