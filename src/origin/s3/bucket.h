#pragma once

#include <functional>
#include <mutex>
#include <optional>
#include <string>
#include <string_view>

#include "origin/aws/credential_cache.h"
#include "origin/health_meter.h"
#include "origin/http/url.h"
#include "origin/s3/key_codec.h"
#include "origin/s3/pacing.h"
#include "origin/s3/reply.h"
#include "origin/s3/settings.h"

namespace pcache::origin::s3 {

inline constexpr std::string_view kWriteIdHeader = "x-amz-meta-pcache-write-id";

// How long a request may sit silent, by what the service has to do meanwhile. The limit doubles
// for the attempt after a stall.
inline constexpr Duration kReadStall = 6s;
inline constexpr Duration kListStall = 10s;
inline constexpr Duration kUploadStall = 20s;
inline constexpr Duration kCopyStall = 60s;

struct Call {
  std::string method = "GET";
  std::optional<std::string> key;  // As in Origin. Unset for a call on the bucket.
  http::Query query;
  http::Headers headers;
  http::Body body;
  http::Receiver* receiver = nullptr;
  Duration stall_timeout = kReadStall;
  // For how long after its first failure the call is repeated.
  Duration patience = 10s;

  // Runs before each attempt. An error ends the call.
  std::function<Status(Call& call)> prepare;
  // Inspects a successful reply. An error counts as a broken connection, and is retried.
  std::function<Status(const Reply& reply)> accept;
  // A count of work done. Patience is renewed whenever a failed attempt has moved it.
  const uint64_t* progress = nullptr;
};

// The conversation with one bucket: addressing, signing, regions, retries and pacing. Thread-safe.
class Bucket {
 public:
  explicit Bucket(Settings settings);

  // Returns the service's considered answer, which may be a refusal. Fails with kUnavailable if
  // there is none in time.
  [[nodiscard]] Result<Reply> Send(Call call);

  // Like Send, but a refusal is an error.
  [[nodiscard]] Result<Reply> Require(Call call);

  // The error for a reply that the caller has no use for.
  [[nodiscard]] std::unexpected<Error> Refusal(const Reply& reply);

  // Fails with kNotFound only if the service says that there is no such key.
  [[nodiscard]] Result<Reply> HeadReply(std::string_view key);
  [[nodiscard]] Result<Object> Head(std::string_view key);

  // Between an Origin's keys and the service's, which have the prefix and are valid UTF-8.
  [[nodiscard]] std::string StoredKey(std::string_view key) const;
  [[nodiscard]] std::string OriginKey(std::string_view stored_key) const;

  [[nodiscard]] const Settings& settings() const { return settings_; }
  [[nodiscard]] HealthMeter& meter() { return meter_; }
  [[nodiscard]] Health health() const { return meter_.Snapshot(); }

 private:
  [[nodiscard]] Result<bool> IsUnlisted(std::string_view key);
  [[nodiscard]] Result<Reply> AttemptCorrecting(const Call& call);
  [[nodiscard]] Result<Reply> Attempt(const Call& call, const aws::Credentials& credentials,
                                      const std::string& region);
  [[nodiscard]] http::Request SignedRequest(const Call& call, const aws::Credentials& credentials,
                                            const std::string& region) const;
  // Returns whether `reply` names a region other than `used`.
  [[nodiscard]] bool LearnRegion(const Reply& reply, const std::string& used);
  [[nodiscard]] std::string CurrentRegion() const;
  [[nodiscard]] Error Explain(const Reply& reply) const;

  const Settings settings_;
  const KeyCodec codec_;
  const std::string stored_prefix_;
  http::Client client_;
  aws::CredentialCache credentials_;
  Throttle throttle_;
  HealthMeter meter_;

  mutable std::mutex mutex_;  // Guards region_.
  std::string region_;
};

}  // namespace pcache::origin::s3
