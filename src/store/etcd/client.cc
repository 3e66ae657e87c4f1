#include "store/etcd/client.h"

#include "base/cancel.h"
#include "base/log.h"
#include "base/text.h"
#include "store/etcd/tls_files.h"

namespace pcache::store::etcd {
namespace {

constexpr const char* kRangeMethod = "/etcdserverpb.KV/Range";
constexpr const char* kTxnMethod = "/etcdserverpb.KV/Txn";
constexpr const char* kCompactMethod = "/etcdserverpb.KV/Compact";
constexpr const char* kWatchMethod = "/etcdserverpb.Watch/Watch";
constexpr const char* kAuthenticateMethod = "/etcdserverpb.Auth/Authenticate";
constexpr const char* kAlarmMethod = "/etcdserverpb.Maintenance/Alarm";
constexpr const char* kStatusMethod = "/etcdserverpb.Maintenance/Status";
constexpr const char* kDefragmentMethod = "/etcdserverpb.Maintenance/Defragment";

constexpr Duration kPauseAfterAllFailed = 100ms;
constexpr Duration kCompactionTimeout = 1min;
constexpr Duration kDefragmentationTimeout = 5min;

}  // namespace

struct Client::Request {
  const char* method;
  const Message& message;
  Message& reply;
  bool repeatable = true;
};

struct Client::Failure {
  Error error;
  bool wants_login = false;
  // The member went silent or the connection broke, so the request may have run.
  bool lost = false;
};

Result<std::unique_ptr<Client>> Client::New(const EtcdOptions& options, Url url) {
  if (options.user.empty() && !options.password.empty()) {
    return Fail(Code::kInvalid, "a password was given, but no user");
  }
  PCACHE_TRY(ReadTlsFiles(options));
  return std::make_unique<Client>(options, std::move(url));
}

Client::Client(EtcdOptions options, Url url)
    : options_(std::move(options)), url_(std::move(url)), channels_(members()) {}

void Client::Abandon(Turn turn, std::string_view reason) {
  if (turn != turn_) return;
  Disconnect(MemberAt(turn));
  MoveOn(turn, reason);
}

std::unexpected<Error> Client::Unreachable() {
  const std::scoped_lock lock(mutex_);
  return Fail(Code::kUnreachable, "etcd has no quorum or does not answer{}{}",
              trouble_.empty() ? "" : ": ", trouble_);
}

Result<pb::RangeReply> Client::Range(const pb::RangeRequest& request, Duration extra) {
  pb::RangeReply reply;
  PCACHE_TRY(CallAny({kRangeMethod, request, reply}, extra));
  return reply;
}

Result<pb::TxnReply> Client::Txn(const pb::TxnRequest& request) {
  pb::TxnReply reply;
  PCACHE_TRY(CallAny({kTxnMethod, request, reply, /*repeatable=*/false}));
  return reply;
}

Status Client::Watch(Turn turn, const pb::WatchRequest& request,
                     const std::function<Status(pb::WatchReply&)>& receive) {
  const CancelScope scope([&] { return turn_ != turn; });
  const std::shared_ptr<GrpcChannel> channel = PCACHE_TRY(ChannelTo(MemberAt(turn)));
  GrpcCall call(*channel, kWatchMethod, Headers(), Instant::max());
  GrpcResult<std::string> bytes = call.Subscribe(request.SerializeAsString());
  for (pb::WatchReply reply; bytes; bytes = call.Next()) {
    if (!reply.ParseFromString(*bytes)) return Fail(Code::kIo, "etcd sent a malformed event");
    PCACHE_TRY(receive(reply));
    // A busy stream never waits long enough for the call to look.
    if (Cancelled()) return Fail(Code::kInterrupted, "interrupted");
  }
  Error error = Classify(bytes.error()).error;
  if (error.code == Code::kUnreachable) Abandon(turn, error.message);
  return std::unexpected(std::move(error));
}

Result<pb::AlarmReply> Client::Alarm(const pb::AlarmRequest& request) {
  pb::AlarmReply reply;
  PCACHE_TRY(CallAny({kAlarmMethod, request, reply}));
  return reply;
}

Result<pb::StatusReply> Client::StatusOfAny() {
  pb::StatusReply reply;
  PCACHE_TRY(CallAny({kStatusMethod, pb::Nothing(), reply}));
  return reply;
}

Result<pb::StatusReply> Client::StatusOf(size_t member) {
  pb::StatusReply reply;
  PCACHE_TRY(CallOne(member, {kStatusMethod, pb::Nothing(), reply}, attempt()));
  return reply;
}

Status Client::Compact(size_t member, const pb::CompactRequest& request) {
  pb::Nothing reply;
  return CallOne(member, {kCompactMethod, request, reply},
                 request.physical() ? kCompactionTimeout : patience());
}

Status Client::Defragment(size_t member) {
  if (const Turn turn = turn_; MemberAt(turn) == member) MoveOn(turn, "it is being defragmented");
  pb::Nothing reply;
  return CallOne(member, {kDefragmentMethod, pb::Nothing(), reply}, kDefragmentationTimeout);
}

Status Client::CallAny(const Request& request, Duration extra) {
  const Instant deadline = Now() + patience() + extra;
  for (size_t tries = 1;; ++tries) {
    const Turn turn = turn_;
    // What cannot be tried elsewhere may as well have all the time.
    const Instant soon = Now() + attempt() + extra;
    const Instant limit = request.repeatable ? soon : std::max(soon, deadline);
    const Outcome outcome = Attempt(MemberAt(turn), request, limit);
    if (outcome) return {};
    const Failure& failure = outcome.error();
    if (failure.error.code != Code::kUnreachable) return std::unexpected(failure.error);

    MoveOn(turn, failure.error.message);
    if (failure.lost && !request.repeatable) return Unreachable();
    if (tries % members() == 0) PCACHE_TRY(SleepFor(kPauseAfterAllFailed));
    if (Now() >= deadline) return Unreachable();
  }
}

Status Client::CallOne(size_t member, const Request& request, Duration timeout) {
  const Outcome outcome = Attempt(member, request, Now() + timeout);
  if (!outcome) return Wrap(outcome.error().error, endpoint(member));
  return {};
}

Client::Outcome Client::Attempt(size_t member, const Request& request, Instant deadline) {
  const Result<std::shared_ptr<GrpcChannel>> channel = ChannelTo(member);
  if (!channel) return std::unexpected(Failure{channel.error()});

  bool sent = false;
  const Outcome outcome = [&]() -> Outcome {
    // gRPC does not say whether a failed call ever left, so connect with one that does no harm.
    if (!request.repeatable && !(*channel)->connected()) {
      pb::Nothing ignored;
      Outcome probed = Send(**channel, {kStatusMethod, pb::Nothing(), ignored},
                            std::min(deadline, Now() + attempt()));
      if (!probed && probed.error().lost) return probed;
    }
    sent = true;
    Outcome first = Send(**channel, request, deadline);
    if (first || !first.error().wants_login) return first;
    sent = false;
    // Checking a password is slow on purpose, so it does not count against the deadline.
    const Instant began = Now();
    if (Outcome logged_in = LogIn(**channel, began + patience()); !logged_in) return logged_in;
    sent = true;
    return Send(**channel, request, deadline + (Now() - began));
  }();
  if (outcome || !outcome.error().lost) return outcome;

  // TCP can take minutes to notice that a partition has healed, and gRPC to try again.
  Disconnect(member);
  return std::unexpected(Failure{.error = outcome.error().error, .lost = sent});
}

Client::Outcome Client::LogIn(GrpcChannel& channel, Instant deadline) {
  pb::AuthenticateRequest request;
  request.set_name(options_.user);
  request.set_password(options_.password);
  pb::AuthenticateReply reply;
  Outcome outcome = Send(channel, {kAuthenticateMethod, request, reply}, deadline);
  if (!outcome && !outcome.error().error.message.contains("authentication is not enabled")) {
    return outcome;
  }
  const std::scoped_lock lock(mutex_);
  token_ = reply.token();
  return {};
}

Client::Outcome Client::Send(GrpcChannel& channel, const Request& request, Instant deadline) {
  // Some versions refuse a login that carries an expired token.
  GrpcCall call(channel, request.method,
                request.method == kAuthenticateMethod ? GrpcCall::Headers() : Headers(), deadline);
  const GrpcResult<std::string> bytes = call.Exchange(request.message.SerializeAsString());
  if (!bytes) return std::unexpected(Classify(bytes.error()));
  if (request.reply.ParseFromString(*bytes)) return {};
  return std::unexpected(Classify({.message = "a malformed reply"}));
}

// etcd gives several meanings to each status code, and its own clients also go by the text.
Client::Failure Client::Classify(const GrpcError& error) const {
  using Kind = GrpcError::Kind;
  const std::string text = Printable(error.message);
  if (text.contains("invalid auth token") || text.contains("user name is empty") ||
      text.contains("revision of auth store is old")) {
    if (options_.user.empty()) return {{Code::kDenied, "etcd wants a user and a password"}};
    // Seen again right after a login only if the users or roles changed just then.
    return {.error = {Code::kUnreachable, text}, .wants_login = true};
  }
  if (text.contains("authentication failed")) {
    return {{Code::kDenied,
             fmt::format("etcd refused the user '{}' or its password", Printable(options_.user))}};
  }
  // Not a failure to connect, whose cause may read the same.
  if (error.kind != Kind::kUnavailable && text.ends_with("permission denied")) {
    // Until it has logged in, a client with a certificate is taken for the user that that names.
    return {.error = {Code::kDenied, fmt::format("{}; grant the user readwrite on the prefix /{}/",
                                                 text, url_.prefix)},
            .wants_login = !options_.user.empty()};
  }
  if (text.contains("database space exceeded")) return {{Code::kNoSpace, text}};
  if (text.contains("too many operations") || text.contains("request is too large")) {
    return {
        {Code::kTooLarge,
         text + "; leave etcd's --max-txn-ops and --max-request-bytes at least at their defaults"}};
  }
  if (text.ends_with("no leader") || text.ends_with("too many requests") ||
      text.ends_with("raft proposal dropped")) {
    return {{Code::kUnreachable, text}};
  }
  switch (error.kind) {
    case Kind::kInterrupted:
      return {{Code::kInterrupted, text}};
    case Kind::kOutOfRange:
      return {{Code::kStale, text}};
    case Kind::kUnimplemented:
      return {{Code::kUnsupported, "this is not the client port of etcd 3.4 or later: " + text}};
    case Kind::kInvalidArgument:
    case Kind::kFailedPrecondition:
      return {{Code::kIo, text}};
    default:
      return {.error = {Code::kUnreachable, text}, .lost = true};
  }
}

Result<std::shared_ptr<GrpcChannel>> Client::ChannelTo(size_t member) {
  const std::scoped_lock lock(mutex_);
  std::shared_ptr<GrpcChannel>& channel = channels_[member];
  // Read each time, so that renewed certificates need no restart.
  if (!channel) {
    channel = std::make_shared<GrpcChannel>(endpoint(member), PCACHE_TRY(ReadTlsFiles(options_)));
  }
  return channel;
}

// Calls in progress keep the old connection.
void Client::Disconnect(size_t member) {
  const std::scoped_lock lock(mutex_);
  channels_[member].reset();
}

void Client::MoveOn(Turn turn, std::string_view reason) {
  const std::scoped_lock lock(mutex_);
  if (turn != turn_) return;
  ++turn_;
  trouble_ = fmt::format("{}: {}", endpoint(MemberAt(turn)), reason);
  LogDebug("leaving the etcd member {}", trouble_);
}

GrpcCall::Headers Client::Headers() {
  // Makes a member that is cut off from the others refuse calls and end watches.
  GrpcCall::Headers headers{{"hasleader", "true"}};
  const std::scoped_lock lock(mutex_);
  if (!token_.empty()) headers.emplace_back("token", token_);
  return headers;
}

}  // namespace pcache::store::etcd
