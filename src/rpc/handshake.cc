#include "rpc/handshake.h"

#include "base/cancel.h"
#include "base/hash.h"
#include "base/text.h"

namespace pcache::rpc {
namespace {

constexpr size_t kNonceBytes = 32;

// Everything that the two ends have said, which each signs.
class Transcript {
 public:
  void Add(std::string_view part) { bytes_.append(BigEndian(part.size())).append(part); }

  [[nodiscard]] std::string ClientSignature(std::string_view secret) const {
    return Sign(secret, "client", bytes_);
  }
  [[nodiscard]] std::string ServerSignature(std::string_view secret) const {
    return Sign(secret, "server", bytes_);
  }

 private:
  std::string bytes_;
};

pb::Hello NewHello(const std::string& cluster, bool tls) {
  pb::Hello hello;
  hello.set_oldest_protocol(kOldestProtocol);
  hello.set_newest_protocol(kNewestProtocol);
  hello.set_release(PCACHE_VERSION);
  hello.set_cluster(cluster);
  hello.set_tls(tls);
  while (hello.nonce().size() < kNonceBytes) hello.mutable_nonce()->append(BigEndian(Random64()));
  return hello;
}

// What a peer calls itself, fit for a message that must itself pass kHandshakeLimits.
std::string PeerWord(std::string_view text) { return Printable(text.substr(0, 128)); }

// Both ends reach the same verdict, in the same words.
Status CheckHellos(const pb::Hello& client, const pb::Hello& server) {
  if (client.oldest_protocol() > server.newest_protocol() ||
      server.oldest_protocol() > client.newest_protocol()) {
    return Fail(Code::kUnsupported,
                "the client is PCache {} (protocol {} to {}) and the server is PCache {} (protocol "
                "{} to {}); upgrade the older one",
                PeerWord(client.release()), client.oldest_protocol(), client.newest_protocol(),
                PeerWord(server.release()), server.oldest_protocol(), server.newest_protocol());
  }
  if (!client.cluster().empty() && client.cluster() != server.cluster()) {
    return Fail(
        Code::kUnsupported,
        "the client is of cluster '{}' and the server is of cluster '{}'; check the address",
        PeerWord(client.cluster()), PeerWord(server.cluster()));
  }
  if (client.tls() && !server.tls()) {
    return Fail(Code::kUnsupported,
                "the client requires TLS and the server does not use it; turn it on there");
  }
  if (client.nonce().size() != kNonceBytes || server.nonce().size() != kNonceBytes) {
    return Fail(Code::kInvalid, "malformed handshake");
  }
  return {};
}

// These two return the message's bytes as they were sent.
Result<std::string_view> ReceiveFromServer(Connection& connection, Message& message) {
  const FrameHead head = PCACHE_TRY(connection.ReceiveHead(kHandshakeLimits));
  if (const Status said = ErrorIn(head.header); !said) {
    return Fail(said.error().code, "{}", Printable(said.error().message));
  }
  if (!head.ParseInto(message)) return Fail(Code::kInvalid, "malformed handshake");
  return head.message;
}

Result<std::string_view> ReceiveFromClient(Connection& connection, Message& message) {
  const FrameHead head = PCACHE_TRY(connection.ReceiveHead(kHandshakeLimits));
  if (head.header.method() != 0) {
    return Fail(Code::kDenied, "a cluster's server takes no call before the handshake");
  }
  if (!head.ParseInto(message)) return Fail(Code::kInvalid, "malformed handshake");
  return head.message;
}

Status ProveToServer(Connection& connection, const DialOptions& options) {
  Stream& stream = connection.stream();
  Transcript transcript;
  const pb::Hello ours = NewHello(options.cluster, options.require_tls && stream.is_tcp());
  PCACHE_TRY(connection.Send({}, &ours));
  transcript.Add(ours.SerializeAsString());
  pb::Hello theirs;
  transcript.Add(PCACHE_TRY(ReceiveFromServer(connection, theirs)));
  PCACHE_TRY(CheckHellos(ours, theirs));

  std::string binding;
  if (theirs.tls()) {
    // Not shared between connections: a lock in it could be held at a fork.
    const TlsContext tls = PCACHE_TRY(TlsContext::ForClient());
    binding = PCACHE_TRY(stream.StartTls(tls));
  }
  transcript.Add(binding);

  const Credential& credential = options.credential;
  transcript.Add(credential.access_key);
  pb::Proof proof;
  proof.set_access_key(credential.access_key);
  proof.set_signature(transcript.ClientSignature(credential.secret));
  PCACHE_TRY(connection.Send({}, &proof));
  PCACHE_TRY(ReceiveFromServer(connection, proof));
  if (!SecretsEqual(proof.signature(), transcript.ServerSignature(credential.secret))) {
    return Fail(Code::kDenied, "the server did not prove that it holds the cluster's secret");
  }
  return {};
}

}  // namespace

Status HandshakeAsClient(Connection& connection, const DialOptions& options) {
  if (options.credential.access_key.size() + options.cluster.size() >
      kHandshakeLimits.message / 2) {
    return Fail(Code::kDenied, "the access key or the cluster's name is too long to be one");
  }
  Status proved = ProveToServer(connection, options);
  // A stranger must not be able to say, for instance, that a file does not exist.
  if (!proved && !Is(proved, Code::kDenied) && !Is(proved, Code::kUnsupported) &&
      !Is(proved, Code::kUnavailable)) {
    proved.error().code = Cancelled() ? Code::kInterrupted : Code::kUnreachable;
  }
  return proved;
}

Result<std::string> HandshakeAsServer(Connection& connection, const ServeOptions& options,
                                      const TlsContext* tls) {
  Stream& stream = connection.stream();
  Transcript transcript;
  pb::Hello theirs;
  transcript.Add(PCACHE_TRY(ReceiveFromClient(connection, theirs)));
  const pb::Hello ours = NewHello(options.cluster, tls != nullptr && stream.is_tcp());
  PCACHE_TRY(connection.Send({}, &ours));
  transcript.Add(ours.SerializeAsString());
  PCACHE_TRY(CheckHellos(theirs, ours));

  std::string binding;
  if (ours.tls()) binding = PCACHE_TRY(stream.StartTls(*tls));
  transcript.Add(binding);

  pb::Proof proof;
  PCACHE_TRY(ReceiveFromClient(connection, proof));
  const std::string& key = proof.access_key();
  transcript.Add(key);
  const std::string secret = key.empty() ? options.secret : SecretOfKey(options.secret, key);
  if (!SecretsEqual(proof.signature(), transcript.ClientSignature(secret))) {
    if (key.empty()) {
      return Fail(Code::kDenied, "that is not the secret of cluster '{}'", options.cluster);
    }
    return Fail(Code::kDenied, "that is not the secret of key {} in cluster '{}'", PeerWord(key),
                options.cluster);
  }
  pb::Proof answer;
  answer.set_signature(transcript.ServerSignature(secret));
  PCACHE_TRY(connection.Send({}, &answer));
  return key;
}

}  // namespace pcache::rpc
