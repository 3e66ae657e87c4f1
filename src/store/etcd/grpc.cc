#include "store/etcd/grpc.h"

#include <absl/synchronization/mutex.h>
#include <grpc/byte_buffer.h>
#include <grpc/byte_buffer_reader.h>
#include <grpc/grpc.h>
#include <grpc/grpc_security.h>
#include <grpc/support/log.h>

#include <array>
#include <mutex>

#include "base/cancel.h"
#include "base/log.h"

namespace pcache::store::etcd {
namespace {

// Never shut down: another store may open at any time.
void StartGrpcOnce() {
  static std::once_flag once;
  std::call_once(once, [] {
    gpr_set_log_function([](gpr_log_func_args* line) { LogDebug("gRPC: {}", line->message); });
    // Debian's Abseil is a debug build, which would track the order of all gRPC's locks.
    absl::SetMutexDeadlockDetectionMode(absl::OnDeadlockCycle::kIgnore);
    grpc_init();
  });
}

gpr_timespec GrpcTime(Instant instant) {
  if (instant == Instant::max()) return gpr_inf_future(GPR_CLOCK_MONOTONIC);
  return gpr_time_add(gpr_now(GPR_CLOCK_MONOTONIC),
                      gpr_time_from_nanos(Duration(instant - Now()).count(), GPR_TIMESPAN));
}

grpc_arg ChannelSetting(const char* name, int value) {
  return {.type = GRPC_ARG_INTEGER, .key = const_cast<char*>(name), .value = {.integer = value}};
}

grpc_slice CopyToSlice(const std::string& bytes) {
  return grpc_slice_from_copied_buffer(bytes.data(), bytes.size());
}

std::string_view ViewOfSlice(const grpc_slice& slice) {
  return {reinterpret_cast<const char*>(GRPC_SLICE_START_PTR(slice)), GRPC_SLICE_LENGTH(slice)};
}

grpc_channel_credentials* NewCredentials(const std::optional<TlsKeys>& tls) {
  if (!tls) return grpc_insecure_credentials_create();
  grpc_ssl_pem_key_cert_pair own{tls->key.c_str(), tls->certificate.c_str()};
  return grpc_ssl_credentials_create(tls->authorities.empty() ? nullptr : tls->authorities.c_str(),
                                     tls->key.empty() ? nullptr : &own, nullptr, nullptr);
}

}  // namespace

GrpcChannel::GrpcChannel(const std::string& endpoint, const std::optional<TlsKeys>& tls) {
  StartGrpcOnce();
  std::array settings{
      ChannelSetting(GRPC_ARG_ENABLE_HTTP_PROXY, 0),
      ChannelSetting(GRPC_ARG_ENABLE_RETRIES, 0),
      ChannelSetting(GRPC_ARG_ENABLE_CHANNELZ, 0),
      ChannelSetting(GRPC_ARG_SERVICE_CONFIG_DISABLE_RESOLUTION, 1),
      // Otherwise a new channel would inherit the connection of the one that it replaces.
      ChannelSetting(GRPC_ARG_USE_LOCAL_SUBCHANNEL_POOL, 1),
      ChannelSetting(GRPC_ARG_MAX_RECEIVE_MESSAGE_LENGTH, -1),
  };
  const grpc_channel_args arguments{settings.size(), settings.data()};
  grpc_channel_credentials* credentials = NewCredentials(tls);
  channel_ = grpc_channel_create(("dns:///" + endpoint).c_str(), credentials, &arguments);
  grpc_channel_credentials_release(credentials);
}

GrpcChannel::~GrpcChannel() { grpc_channel_destroy(channel_); }

bool GrpcChannel::connected() const {
  return grpc_channel_check_connectivity_state(channel_, /*try_to_connect=*/0) ==
         GRPC_CHANNEL_READY;
}

// Operations that start together and finish together, with the memory that gRPC uses meanwhile.
class GrpcCall::Step {
 public:
  explicit Step(GrpcCall& call) : call_(call) {}
  Step(const Step&) = delete;
  Step& operator=(const Step&) = delete;

  ~Step() {
    for (const grpc_metadata& header : sent_headers_) {
      grpc_slice_unref(header.key);
      grpc_slice_unref(header.value);
    }
    grpc_metadata_array_destroy(&headers_);
    grpc_metadata_array_destroy(&trailers_);
    grpc_byte_buffer_destroy(request_);
    grpc_byte_buffer_destroy(reply_);
    grpc_slice_unref(details_);
  }

  void Open(const std::string& request) {
    for (const auto& [name, value] : call_.headers_) {
      sent_headers_.push_back({.key = CopyToSlice(name), .value = CopyToSlice(value)});
    }
    Add(GRPC_OP_SEND_INITIAL_METADATA).send_initial_metadata = {sent_headers_.size(),
                                                                sent_headers_.data()};
    grpc_slice bytes = CopyToSlice(request);
    request_ = grpc_raw_byte_buffer_create(&bytes, 1);
    grpc_slice_unref(bytes);
    Add(GRPC_OP_SEND_MESSAGE).send_message = {request_};
    Add(GRPC_OP_RECV_INITIAL_METADATA).recv_initial_metadata = {&headers_};
  }
  void CloseRequests() { Add(GRPC_OP_SEND_CLOSE_FROM_CLIENT); }
  void AwaitReply() { Add(GRPC_OP_RECV_MESSAGE).recv_message = {&reply_}; }
  void AwaitStatus() {
    Add(GRPC_OP_RECV_STATUS_ON_CLIENT).recv_status_on_client = {&trailers_, &status_, &details_};
  }

  [[nodiscard]] GrpcResult<void> Run() {
    // Only a token that cannot be a header is refused.
    if (grpc_call_start_batch(call_.call_, operations_.data(), count_, this, nullptr) !=
        GRPC_CALL_OK) {
      return std::unexpected(GrpcError{GrpcError::Kind::kInvalidArgument, "a malformed token"});
    }
    while (!FinishesBy(Now() + kCancelPollInterval)) {
      if (!Cancelled()) continue;
      grpc_call_cancel(call_.call_, nullptr);
      FinishesBy(Instant::max());
      return std::unexpected(GrpcError{GrpcError::Kind::kInterrupted, "interrupted"});
    }
    if (status_ == GRPC_STATUS_OK) return {};
    return std::unexpected(
        GrpcError{static_cast<GrpcError::Kind>(status_), std::string(ViewOfSlice(details_))});
  }

  [[nodiscard]] GrpcResult<std::string> Reply() const {
    grpc_byte_buffer_reader reader;
    if (reply_ == nullptr || grpc_byte_buffer_reader_init(&reader, reply_) == 0) {
      return std::unexpected(GrpcError{.message = "the call ended without a reply"});
    }
    std::string bytes;
    bytes.reserve(grpc_byte_buffer_length(reply_));
    for (grpc_slice* slice = nullptr; grpc_byte_buffer_reader_peek(&reader, &slice) != 0;) {
      bytes.append(ViewOfSlice(*slice));
    }
    grpc_byte_buffer_reader_destroy(&reader);
    return bytes;
  }

 private:
  grpc_op::grpc_op_data& Add(grpc_op_type type) {
    grpc_op& operation = operations_.at(count_++);
    operation.op = type;
    return operation.data;
  }

  bool FinishesBy(Instant deadline) {
    return grpc_completion_queue_pluck(call_.queue_, this, GrpcTime(deadline), nullptr).type !=
           GRPC_QUEUE_TIMEOUT;
  }

  GrpcCall& call_;
  std::array<grpc_op, 6> operations_{};
  size_t count_ = 0;
  std::vector<grpc_metadata> sent_headers_;
  grpc_byte_buffer* request_ = nullptr;
  grpc_metadata_array headers_{};
  grpc_byte_buffer* reply_ = nullptr;
  grpc_metadata_array trailers_{};
  grpc_status_code status_ = GRPC_STATUS_OK;
  grpc_slice details_ = grpc_empty_slice();
};

GrpcCall::GrpcCall(GrpcChannel& channel, const char* method, Headers headers, Instant deadline)
    : headers_(std::move(headers)),
      queue_(grpc_completion_queue_create_for_pluck(nullptr)),
      call_(grpc_channel_create_call(channel.channel_, nullptr, GRPC_PROPAGATE_DEFAULTS, queue_,
                                     grpc_slice_from_static_string(method), nullptr,
                                     GrpcTime(deadline), nullptr)) {}

GrpcCall::~GrpcCall() {
  grpc_call_unref(call_);
  grpc_completion_queue_shutdown(queue_);
  grpc_completion_queue_destroy(queue_);
}

GrpcResult<std::string> GrpcCall::Exchange(const std::string& request) {
  Step step(*this);
  step.Open(request);
  step.CloseRequests();
  step.AwaitReply();
  step.AwaitStatus();
  if (const GrpcResult<void> ran = step.Run(); !ran) return std::unexpected(ran.error());
  return step.Reply();
}

GrpcResult<std::string> GrpcCall::Subscribe(const std::string& request) {
  Step step(*this);
  step.Open(request);
  return Receive(step);
}

GrpcResult<std::string> GrpcCall::Next() {
  Step step(*this);
  return Receive(step);
}

GrpcResult<std::string> GrpcCall::Receive(Step& step) {
  step.AwaitReply();
  if (const GrpcResult<void> ran = step.Run(); !ran) return std::unexpected(ran.error());
  GrpcResult<std::string> reply = step.Reply();
  if (reply) return reply;

  Step ending(*this);
  ending.AwaitStatus();
  if (const GrpcResult<void> ran = ending.Run(); !ran) return std::unexpected(ran.error());
  return reply;
}

}  // namespace pcache::store::etcd
