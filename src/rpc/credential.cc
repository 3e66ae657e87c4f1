#include "rpc/credential.h"

#include <openssl/crypto.h>
#include <openssl/hmac.h>

#include "base/ids.h"
#include "base/result.h"
#include "base/text.h"
#include "rpc/openssl_use.h"

namespace pcache::rpc {

std::string Sign(std::string_view secret, std::string_view purpose, std::string_view data) {
  const std::string text = std::string(purpose).append(1, '\0').append(data);
  std::string signature(32, '\0');
  const OpenSslUse use;
  PCACHE_CHECK(HMAC(EVP_sha256(), secret.data(), static_cast<int>(secret.size()),
                    reinterpret_cast<const unsigned char*>(text.data()), text.size(),
                    reinterpret_cast<unsigned char*>(signature.data()), nullptr) != nullptr);
  return signature;
}

bool SecretsEqual(std::string_view a, std::string_view b) {
  return a.size() == b.size() && CRYPTO_memcmp(a.data(), b.data(), a.size()) == 0;
}

std::string NewSecret() { return BlobId::Random().hex() + BlobId::Random().hex(); }

std::string NewAccessKey() { return "pc" + BlobId::Random().hex().substr(0, 18); }

std::string SecretOfKey(std::string_view cluster_secret, std::string_view access_key) {
  return Hex(Sign(cluster_secret, "key", access_key)).substr(0, 40);
}

}  // namespace pcache::rpc
