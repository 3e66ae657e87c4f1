#include <sys/eventfd.h>
#include <sys/socket.h>

#include "base/written_blob.h"
#include "fuzz/mutation.h"
#include "fuzz/targets.h"
#include "rpc/grant.h"
#include "rpc/handshake.h"
#include "rpc/server_session.h"
#include "support/results.h"

namespace pcache::fuzz {
namespace {

using testing::Must;

constexpr rpc::Method<pb::Content, pb::Content> kMirror{1};

// A socket on which `bytes` have arrived, and nothing more will.
struct Fed {
  explicit Fed(std::string_view bytes) {
    std::array<int, 2> ends{};
    PCACHE_CHECK(socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0, ends.data()) ==
                 0);
    socket.Reset(ends[0]);
    peer.Reset(ends[1]);
    send(peer.get(), bytes.data(), bytes.size(), MSG_NOSIGNAL);
    shutdown(peer.get(), SHUT_WR);
  }

  UniqueFd socket;
  UniqueFd peer;
};

// Each three parts become a frame's header, message and payload, under a prefix that is right.
std::string FramesOf(std::string_view input) {
  std::vector<std::string> parts = SplitParts(input);
  if (parts.empty()) return std::string(input);
  parts.resize(RoundUp(parts.size(), 3));
  std::string bytes;
  for (size_t at = 0; at < parts.size(); at += 3) {
    bytes += "PCR\x01";
    for (size_t i = at; i < at + 3; ++i) {
      for (int shift = 0; shift < 32; shift += 8)
        bytes += static_cast<char>(parts[i].size() >> shift);
    }
    bytes += parts[at] + parts[at + 1] + parts[at + 2];
  }
  return bytes;
}

// Every answer is a well-formed frame, and the session ends.
void FuzzFrames(std::string_view input) {
  rpc::Dispatcher dispatcher;
  dispatcher.Handle(kMirror, [](const pb::Content& request, rpc::Payload& payload) {
    payload.reply_size = std::min(payload.request.size(), payload.reply.size());
    std::copy_n(payload.request.begin(), payload.reply_size, payload.reply.begin());
    return Result<pb::Content>(request);
  });
  rpc::ServerState server{dispatcher, {}, false, {}, UniqueFd(eventfd(0, EFD_CLOEXEC))};
  Fed fed(FramesOf(input));
  rpc::ServerSession session(server, std::move(fed.socket));
  session.Start();
  rpc::Connection client(std::move(fed.peer));
  Status received;
  while (received) {
    const Result<rpc::FrameHead> head = client.ReceiveHead();
    std::string payload(head ? head->payload_size : 0, '\0');
    received = head ? client.ReceivePayload(AsBuffer(payload)) : std::unexpected(head.error());
  }
  PCACHE_CHECK(Is(received, Code::kUnreachable));
}

std::vector<std::string> FrameExamples() {
  pb::FrameHeader header;
  header.set_method(kMirror.id);
  header.set_reply_room(5);
  header.set_link(7);
  pb::Content content;
  content.add_extents()->set_length(3);
  const std::string call =
      JoinParts({header.SerializeAsString(), content.SerializeAsString(), "abc"});
  return {call + call, FramesOf(call + call)};
}

// Without the secret, nothing gets in or is believed.
void FuzzHandshake(std::string_view input) {
  static const rpc::TlsContext kTls = Must(rpc::TlsContext::ForServer());
  const std::string frames = FramesOf(input);
  Fed to_server(frames);
  rpc::Connection server(std::move(to_server.socket));
  PCACHE_CHECK(!rpc::HandshakeAsServer(server, {.cluster = "alpha", .secret = "secret"}, &kTls));

  Fed to_client(frames);
  rpc::Connection client(std::move(to_client.socket));
  const Status proved = rpc::HandshakeAsClient(client, {.credential = {.secret = "secret"}});
  PCACHE_CHECK(Is(proved, Code::kDenied) || Is(proved, Code::kUnsupported) ||
               Is(proved, Code::kUnreachable) || Is(proved, Code::kUnavailable));
}

std::vector<std::string> HandshakeExamples() {
  pb::Hello hello;
  hello.set_oldest_protocol(rpc::kOldestProtocol);
  hello.set_newest_protocol(rpc::kNewestProtocol);
  hello.set_release("0.1.0");
  hello.set_cluster("alpha");
  hello.set_nonce(std::string(32, 'n'));
  pb::Proof proof;
  proof.set_access_key("key");
  proof.set_signature(std::string(32, 's'));
  const std::string both =
      JoinParts({"", hello.SerializeAsString(), "", "", proof.SerializeAsString(), ""});
  const auto refusal = rpc::HeaderOfError({Code::kDenied, "no"}, pb::FrameHeader::REFUSAL);
  return {both, FramesOf(both), JoinParts({refusal.SerializeAsString()})};
}

void FuzzAddress(std::string_view input) {
  const Result<std::string> normal = rpc::NormaliseAddress(input);
  PCACHE_CHECK(normal ? Must(rpc::NormaliseAddress(*normal)) == *normal
                      : Is(normal, Code::kInvalid));
}

std::vector<std::string> AddressExamples() {
  return {"gpu-01:7473", "[fe80::1%eth0]:1", "10.0.0.1"};
}

constexpr LeaseId kGrantedLease = MakeLease(1, 0x1234567890abcdef);

rpc::Grants FixedGrants() { return {"secret", "key", 1'000'000'000}; }

pb::Blob GrantedObject() {
  pb::Content content;
  pb::Blob& base = *content.mutable_base();
  base.set_id(BlobId::OfObject(1, "a/b", "v1").bytes());
  base.set_size(100);
  base.set_link(1);
  base.set_key("a/b");
  base.set_version("v1");
  FixedGrants().Issue(content);
  return base;
}

// Only what was granted can be read.
void FuzzGrant(std::string_view input) {
  static const pb::Blob kObject = GrantedObject();
  pb::Blob asked;
  if (!asked.ParseFromString(std::string(input)) || !FixedGrants().CheckRead(asked)) return;
  if (asked.key().empty()) {
    PCACHE_CHECK(asked.id() == kObject.id() ||
                 WriterOf(BlobId::FromBytes(asked.id())) == kGrantedLease);
    return;
  }
  PCACHE_CHECK(asked.id() == kObject.id() && asked.size() == kObject.size() &&
               asked.link() == kObject.link() && asked.key() == kObject.key() &&
               asked.version() == kObject.version());
}

std::vector<std::string> GrantExamples() {
  pb::Blob written;
  written.set_id(WrittenBlob(kGrantedLease, 1, 1).bytes());
  written.set_grant(FixedGrants().IssueForLease(kGrantedLease));
  return {GrantedObject().SerializeAsString(), written.SerializeAsString()};
}

}  // namespace

std::vector<Target> WireTargets() {
  return {{"frame", FuzzFrames, FrameExamples, 2000},
          {"handshake", FuzzHandshake, HandshakeExamples, 3000},
          {"address", FuzzAddress, AddressExamples, 10000},
          {"grant", FuzzGrant, GrantExamples, 10000}};
}

}  // namespace pcache::fuzz
