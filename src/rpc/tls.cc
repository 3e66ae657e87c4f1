#include "rpc/tls.h"

#include <openssl/err.h>
#include <openssl/ssl.h>

#include "rpc/openssl_use.h"

namespace pcache::rpc {
namespace {

// A batch, and the headers and tags of its records.
constexpr size_t kTlsRingBytes = TlsSession::kBatchBytes + 4 * kKiB;

std::unexpected<Error> FailTls(std::string_view attempt) {
  const char* reason = ERR_reason_error_string(ERR_peek_error());
  ERR_clear_error();
  return Fail(Code::kUnreachable, "{}: {}", attempt, reason != nullptr ? reason : "it was closed");
}

bool UseNewCertificate(SSL_CTX* context) {
  const std::unique_ptr<EVP_PKEY, decltype(&EVP_PKEY_free)> key(
      EVP_PKEY_Q_keygen(nullptr, nullptr, "EC", "P-256"), EVP_PKEY_free);
  const std::unique_ptr<X509, decltype(&X509_free)> owned(X509_new(), X509_free);
  X509* certificate = owned.get();
  // Nobody reads the dates, but a certificate without them does not parse.
  return key && owned && X509_gmtime_adj(X509_getm_notBefore(certificate), 0) != nullptr &&
         X509_gmtime_adj(X509_getm_notAfter(certificate), 0) != nullptr &&
         X509_set_pubkey(certificate, key.get()) == 1 &&
         X509_sign(certificate, key.get(), EVP_sha256()) > 0 &&
         SSL_CTX_use_certificate(context, certificate) == 1 &&
         SSL_CTX_use_PrivateKey(context, key.get()) == 1;
}

}  // namespace

Result<TlsContext> TlsContext::Create(bool server) {
  const OpenSslUse use;
  TlsContext made;
  made.server_ = server;
  made.context_.reset(SSL_CTX_new(TLS_method()), [](SSL_CTX* unused) {
    const OpenSslUse last_use;
    SSL_CTX_free(unused);
  });
  SSL_CTX* context = made.context_.get();
  // Without tickets, nothing arrives on an idle connection unless it is closing.
  if (context == nullptr || SSL_CTX_set_min_proto_version(context, TLS1_3_VERSION) != 1 ||
      SSL_CTX_set_ciphersuites(context, "TLS_AES_128_GCM_SHA256:TLS_AES_256_GCM_SHA384") != 1 ||
      SSL_CTX_set_num_tickets(context, 0) != 1 || (server && !UseNewCertificate(context))) {
    return FailTls("set up TLS");
  }
  SSL_CTX_set_session_cache_mode(context, SSL_SESS_CACHE_OFF);
  return made;
}

Result<TlsContext> TlsContext::ForServer() { return Create(true); }

Result<TlsContext> TlsContext::ForClient() { return Create(false); }

TlsSession::TlsSession(const TlsContext& context) {
  const OpenSslUse use;
  ssl_ = SSL_new(context.context_.get());
  BIO* inner = nullptr;
  PCACHE_CHECK(ssl_ != nullptr &&
               BIO_new_bio_pair(&inner, kTlsRingBytes, &network_, kTlsRingBytes) == 1);
  SSL_set_bio(ssl_, inner, inner);
  if (context.server_) {
    SSL_set_accept_state(ssl_);
  } else {
    SSL_set_connect_state(ssl_);
  }
}

TlsSession::~TlsSession() {
  const OpenSslUse use;
  SSL_free(ssl_);
  BIO_free(network_);
}

Result<bool> TlsSession::Negotiate() {
  const OpenSslUse use;
  ERR_clear_error();
  if (SSL_do_handshake(ssl_) == 1) return true;
  if (SSL_get_error(ssl_, -1) == SSL_ERROR_WANT_READ) return false;
  return FailTls("start TLS");
}

std::string TlsSession::Binding() const {
  const OpenSslUse use;
  static constexpr std::string_view kLabel = "EXPORTER-PCache-handshake";
  std::string binding(32, '\0');
  PCACHE_CHECK(SSL_export_keying_material(ssl_, reinterpret_cast<unsigned char*>(binding.data()),
                                          binding.size(), kLabel.data(), kLabel.size(), nullptr, 0,
                                          0) == 1);
  return binding;
}

Status TlsSession::Encrypt(ByteView plain) {
  const OpenSslUse use;
  size_t written = 0;
  if (SSL_write_ex(ssl_, plain.data(), plain.size(), &written) != 1) return FailTls("send by TLS");
  return {};
}

Result<size_t> TlsSession::Decrypt(ByteBuffer plain) {
  const OpenSslUse use;
  // Another library's leftover error on this thread would make a wait look like a failure.
  if (ERR_peek_error() != 0) ERR_clear_error();
  size_t read = 0;
  if (SSL_read_ex(ssl_, plain.data(), plain.size(), &read) == 1) return read;
  if (SSL_get_error(ssl_, 0) == SSL_ERROR_WANT_READ) return 0;
  return FailTls("receive by TLS");
}

bool TlsSession::has_input() const {
  return SSL_has_pending(ssl_) == 1 || BIO_ctrl_wpending(network_) > 0;
}

ByteView TlsSession::Outgoing() {
  char* bytes = nullptr;
  const int size = BIO_nread0(network_, &bytes);
  return size > 0 ? std::as_bytes(std::span(bytes, size)) : ByteView();
}

void TlsSession::Sent(size_t bytes) {
  char* ignored = nullptr;
  BIO_nread(network_, &ignored, static_cast<int>(bytes));
}

ByteBuffer TlsSession::Room() {
  char* bytes = nullptr;
  const int size = BIO_nwrite0(network_, &bytes);
  PCACHE_CHECK(size > 0);  // OpenSSL asks for more only once it has emptied the ring.
  return std::as_writable_bytes(std::span(bytes, size));
}

void TlsSession::Received(size_t bytes) {
  char* ignored = nullptr;
  BIO_nwrite(network_, &ignored, static_cast<int>(bytes));
}

}  // namespace pcache::rpc
