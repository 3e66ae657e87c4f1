
#include <algorithm>
#include <deque>

#include "base/poll.h"
#include "rpc/courier.h"
#include "rpc/endpoint.h"
#include "rpc/tracer.h"

namespace pcache::rpc {
namespace {

// Below this, the extra system calls cost more than the copies that they save.
constexpr size_t kMinExcerptBytes = 128 * kKiB;

// A failure here is the transport's; the method's own is inside the head.
Result<FrameHead> Exchange(ClientConnection& connection, Fabric* fabric, uint32_t method,
                           const Message& request, Payload& payload, bool takes_excerpt = true) {
  Courier courier(connection, fabric, connection.server);
  const bool has_payloads = !payload.request.empty() || !payload.reply.empty();
  pb::FrameHeader header;
  if (has_payloads) courier.Invite(header);
  header.set_method(method);
  header.set_reply_room(std::min(payload.reply.size(), kMaxPayloadBytes));
  header.set_link(payload.link);
  header.set_takes_excerpt(takes_excerpt && payload.reply.size() >= kMinExcerptBytes &&
                           connection.checksummed());
  Trace* const trace = Trace::Current();
  header.set_traced(trace != nullptr);
  const Instant began = trace != nullptr ? Now() : Instant();
  const auto sent = courier.Send(header, &request, payload.request);
  if (sent && *sent) return **sent;
  if (!sent) {
    if (Is(sent, Code::kInterrupted) || courier.may_have_arrived() ||
        !IsReady(connection.stream().socket(), POLLRDHUP)) {
      return std::unexpected(sent.error());
    }
    // The server hung up without the whole request, and may have said why.
    Result<FrameHead> why = connection.ReceiveAnswer();
    if (why && why->header.kind() != pb::FrameHeader::REPLY) return why;
    return FrameHead{.header = HeaderOfError(sent.error(), pb::FrameHeader::GOODBYE)};
  }
  FrameHead head = PCACHE_TRY(connection.ReceiveAnswer());
  if (head.payload_size > header.reply_room()) {
    return Fail(Code::kInvalid, "the server sent {} bytes where there is room for {}",
                head.payload_size, header.reply_room());
  }
  const ByteBuffer room = payload.reply.first(head.payload_size);
  if (!head.header.excerpt() || !header.takes_excerpt()) {
    PCACHE_TRY(courier.Receive(head, courier.Fetch(head, room), room));
  } else if (!PCACHE_TRY(courier.ReceiveExcerpt(room))) {
    // Evicted on the way, or damaged. The server finds out which when it reads the bytes itself.
    return Exchange(connection, fabric, method, request, payload, /*takes_excerpt=*/false);
  }
  connection.server = Courier::PeerIn(head.header);
  if (has_payloads && connection.server.kind != 0 && fabric != nullptr) fabric->Start();
  if (trace != nullptr) trace->Explain(began, HopTimesOf(head.header.hop_ns()));
  return head;
}

Status Unpack(const FrameHead& head, UniqueFd descriptor, Message& reply, Payload& payload) {
  PCACHE_TRY(ErrorIn(head.header));
  if (!head.ParseInto(reply)) return Fail(Code::kInvalid, "malformed reply");
  if (head.header.has_descriptor() && !descriptor) {
    return Fail(Code::kIo, "cannot receive a descriptor; raise the limit on open files");
  }
  payload.reply_size = head.payload_size;
  payload.descriptor = std::move(descriptor);
  return {};
}

// A call has a connection to itself, so a slow one delays no other and hanging up cancels it.
class SocketChannel final : public Channel {
 public:
  SocketChannel(std::vector<std::string> addresses, const std::optional<DialOptions>& options)
      : silence_(options ? options->silence : Duration::max()),
        fabric_(options ? options->fabric : nullptr) {
    std::ranges::stable_partition(addresses, [](const auto& a) { return a.starts_with('/'); });
    for (std::string& address : addresses) {
      if (endpoints_.emplace_back(std::move(address), options).is_unix()) ++preferred_;
    }
  }

  Status Invoke(uint32_t method, const Message& request, Message& reply,
                Payload& payload) override {
    PCACHE_TRY(CheckFrameSizes(request.ByteSizeLong(), payload.request.size()));
    for (bool reuse = true;; reuse = false) {
      auto [endpoint, connection] = PCACHE_TRY(Reach(reuse));
      const Result<FrameHead> head = Exchange(*connection, fabric_.get(), method, request, payload);
      if (head && head->header.kind() == pb::FrameHeader::REPLY) {
        endpoint->NoteSuccess();
        Status outcome = Unpack(*head, connection->stream().TakeDescriptor(), reply, payload);
        endpoint->PutIdle(std::move(connection));
        return outcome;
      }
      // The request did not run, so sending it again is no repeat.
      if (reuse && head && head->header.kind() == pb::FrameHeader::GOODBYE) continue;
      const Status said = head ? ErrorIn(head->header) : std::unexpected(head.error());
      const Error error = said ? Error{Code::kInvalid, "malformed reply"} : said.error();
      if (error.code == Code::kUnreachable) endpoint->NoteFailure();
      return Wrap(error, endpoint->address());
    }
  }

  // Connects now, rather than at the first call.
  [[nodiscard]] Status Probe() {
    auto [endpoint, connection] = PCACHE_TRY(Reach(false));
    endpoint->PutIdle(std::move(connection));
    return {};
  }

 private:
  struct Way {
    Endpoint* endpoint;
    std::unique_ptr<ClientConnection> connection;
  };

  // Tries the Unix sockets, then the other addresses in turn, and last those that failed lately.
  Result<Way> Reach(bool reuse) {
    std::optional<Error> trouble;
    std::vector<Endpoint*> resting;
    const size_t spread = endpoints_.size() - preferred_;
    const size_t turn = spread > 1 ? turn_++ : 0;
    const Instant began = Now();
    for (size_t i = 0; i < endpoints_.size() + resting.size(); ++i) {
      Endpoint* endpoint = nullptr;
      if (i < endpoints_.size()) {
        endpoint = &endpoints_[i < preferred_ ? i : preferred_ + ((turn + i) % spread)];
        if (endpoints_.size() > 1 && !endpoint->ClaimTurn()) {
          resting.push_back(endpoint);
          continue;
        }
      } else {
        // A dead server is not to cost one silence for each of its addresses.
        if (trouble && Now() - began >= silence_) break;
        endpoint = resting[i - endpoints_.size()];
      }
      if (auto idle = reuse ? endpoint->TakeIdle() : nullptr) return Way{endpoint, std::move(idle)};
      Result<std::unique_ptr<ClientConnection>> fresh = endpoint->Open();
      if (fresh) return Way{endpoint, *std::move(fresh)};
      if (Is(fresh, Code::kInterrupted)) return std::unexpected(std::move(fresh).error());
      endpoint->NoteFailure();
      // An answer says more than the lack of one.
      if (!trouble || trouble->code == Code::kUnreachable) {
        trouble = Wrap(std::move(fresh).error(), endpoint->address()).error();
      }
    }
    return std::unexpected(
        trouble.value_or(Error{Code::kUnreachable, "the server has no address"}));
  }

  const Duration silence_;
  const std::shared_ptr<Fabric> fabric_;
  std::deque<Endpoint> endpoints_;
  size_t preferred_ = 0;  // How many of them, at the front, are Unix sockets.
  std::atomic<size_t> turn_ = 0;
};

}  // namespace

std::shared_ptr<Channel> Dial(std::vector<std::string> addresses, const DialOptions& options) {
  return std::make_shared<SocketChannel>(std::move(addresses), options);
}

Result<std::shared_ptr<Channel>> Connect(const std::string& socket_path) {
  auto channel = std::make_shared<SocketChannel>(std::vector{socket_path}, std::nullopt);
  PCACHE_TRY(channel->Probe());
  return channel;
}

}  // namespace pcache::rpc
