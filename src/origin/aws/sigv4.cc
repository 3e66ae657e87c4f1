#include "origin/aws/sigv4.h"

#include <openssl/hmac.h>
#include <openssl/sha.h>

#include <ctime>

#include "base/text.h"

namespace pcache::origin::aws {
namespace {

const unsigned char* Octets(std::string_view text) {
  return reinterpret_cast<const unsigned char*>(text.data());
}

std::string HmacSha256(std::string_view key, std::string_view message) {
  std::string digest(SHA256_DIGEST_LENGTH, '\0');
  PCACHE_CHECK(HMAC(EVP_sha256(), key.data(), static_cast<int>(key.size()), Octets(message),
                    message.size(), reinterpret_cast<unsigned char*>(digest.data()),
                    nullptr) != nullptr);
  return digest;
}

std::string CompactTimestamp(int64_t time_ns) {
  const time_t seconds = time_ns / std::nano::den;
  std::tm utc{};
  gmtime_r(&seconds, &utc);
  std::string text(sizeof("20130524T000000Z"), '\0');
  text.resize(std::strftime(text.data(), text.size(), "%Y%m%dT%H%M%SZ", &utc));
  return text;
}

std::string SingleSpaced(std::string_view value) {
  std::string out;
  for (const std::string_view word : Split(value, ' ')) {
    if (!out.empty()) out += ' ';
    out += word;
  }
  return out;
}

}  // namespace

void Sign(const SigningInput& input, const Credentials& credentials, http::Headers& headers) {
  const std::string timestamp = CompactTimestamp(input.time_ns);
  headers["x-amz-date"] = timestamp;
  if (!credentials.session_token.empty()) {
    headers["x-amz-security-token"] = credentials.session_token;
  }

  std::string lines;
  std::string names;
  for (const auto& [name, value] : headers) {
    lines += fmt::format("{}:{}\n", name, SingleSpaced(value));
    names += fmt::format("{}{}", names.empty() ? "" : ";", name);
  }
  const std::string canonical = fmt::format("{}\n{}\n{}\n{}\n{}\n{}", input.method, input.path,
                                            input.query, lines, names, input.payload_hash);

  const std::string scope =
      fmt::format("{}/{}/{}/aws4_request", timestamp.substr(0, timestamp.find('T')), input.region,
                  input.service);
  std::string key = "AWS4" + credentials.secret_key;
  for (const std::string_view step : Split(scope, '/')) key = HmacSha256(key, step);
  const std::string signature = Hex(HmacSha256(
      key, fmt::format("AWS4-HMAC-SHA256\n{}\n{}\n{}", timestamp, scope, Sha256Hex(canonical))));

  headers["authorization"] =
      fmt::format("AWS4-HMAC-SHA256 Credential={}/{}, SignedHeaders={}, Signature={}",
                  credentials.access_key, scope, names, signature);
}

std::string Sha256Hex(std::string_view bytes) {
  std::string digest(SHA256_DIGEST_LENGTH, '\0');
  SHA256(Octets(bytes), bytes.size(), reinterpret_cast<unsigned char*>(digest.data()));
  return Hex(digest);
}

}  // namespace pcache::origin::aws
