#pragma once

#include <openssl/types.h>

#include <memory>
#include <string>

#include "base/bytes.h"
#include "base/result.h"

// TLS 1.3 as a codec between buffers; the caller moves the bytes. Certificates are not checked:
// the handshake's proofs cover Binding(), which a party in the middle cannot make agree.
namespace pcache::rpc {

// Thread-safe.
class TlsContext {
 public:
  // With a key and a certificate that exist only in this process.
  [[nodiscard]] static Result<TlsContext> ForServer();
  [[nodiscard]] static Result<TlsContext> ForClient();

 private:
  friend class TlsSession;

  [[nodiscard]] static Result<TlsContext> Create(bool server);

  std::shared_ptr<SSL_CTX> context_;
  bool server_ = false;
};

// One end of one connection. Every failure is kUnreachable, and final.
class TlsSession {
 public:
  // The most that may be encrypted before Outgoing() is emptied.
  static constexpr size_t kBatchBytes = 64 * kKiB;

  explicit TlsSession(const TlsContext& context);
  ~TlsSession();
  TlsSession(const TlsSession&) = delete;
  TlsSession& operator=(const TlsSession&) = delete;

  // False while it needs more from the peer.
  [[nodiscard]] Result<bool> Negotiate();
  // A secret value that the two ends of this session, and no other, share.
  [[nodiscard]] std::string Binding() const;

  [[nodiscard]] Status Encrypt(ByteView plain);
  // Returns 0 if it needs more from the peer.
  [[nodiscard]] Result<size_t> Decrypt(ByteBuffer plain);
  [[nodiscard]] bool has_input() const;

  // The next bytes for the peer, and where to put those from it.
  [[nodiscard]] ByteView Outgoing();
  void Sent(size_t bytes);
  [[nodiscard]] ByteBuffer Room();
  void Received(size_t bytes);

 private:
  SSL* ssl_;
  BIO* network_ = nullptr;
};

}  // namespace pcache::rpc
