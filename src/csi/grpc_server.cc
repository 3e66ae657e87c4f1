#include "csi/grpc_server.h"

#include <absl/synchronization/mutex.h>
#include <grpc/byte_buffer_reader.h>
#include <grpc/grpc.h>
#include <grpc/grpc_security.h>
#include <grpc/support/log.h>
#include <sys/stat.h>

#include <array>
#include <thread>

#include "base/cancel.h"
#include "base/log.h"
#include "rpc/unix_socket.h"

namespace pcache::csi {
namespace {

constexpr size_t kCallsAtOnce = 64;
constexpr size_t kCallsWaiting = 1024;

// The codes that CSI gives a meaning.
grpc_status_code GrpcStatusOf(Code code) {
  switch (code) {
    case Code::kInvalid:
    case Code::kNotDirectory:
    case Code::kNameTooLong:
    case Code::kLoop:
      return GRPC_STATUS_INVALID_ARGUMENT;
    case Code::kNotFound:
      return GRPC_STATUS_NOT_FOUND;
    case Code::kExists:
      return GRPC_STATUS_ALREADY_EXISTS;
    case Code::kDenied:
    case Code::kNotPermitted:
      return GRPC_STATUS_PERMISSION_DENIED;
    case Code::kNoSpace:
    case Code::kQuota:
    case Code::kTooLarge:
      return GRPC_STATUS_RESOURCE_EXHAUSTED;
    case Code::kReadOnly:
    case Code::kNotEmpty:
      return GRPC_STATUS_FAILED_PRECONDITION;
    case Code::kWouldBlock:
      return GRPC_STATUS_ABORTED;
    case Code::kUnsupported:
      return GRPC_STATUS_UNIMPLEMENTED;
    case Code::kUnavailable:
    case Code::kUnreachable:
    case Code::kInterrupted:
      return GRPC_STATUS_UNAVAILABLE;
    default:
      return GRPC_STATUS_INTERNAL;
  }
}

std::string_view TextOfSlice(const grpc_slice& slice) {
  return {reinterpret_cast<const char*>(GRPC_SLICE_START_PTR(slice)), GRPC_SLICE_LENGTH(slice)};
}

}  // namespace

class GrpcServer::Call {
 public:
  Call() {
    grpc_call_details_init(&details_);
    grpc_metadata_array_init(&headers_);
  }
  ~Call() {
    if (call_ != nullptr) grpc_call_unref(call_);
    grpc_call_details_destroy(&details_);
    grpc_metadata_array_destroy(&headers_);
    grpc_completion_queue_shutdown(queue_);
    grpc_completion_queue_destroy(queue_);
  }
  Call(const Call&) = delete;
  Call& operator=(const Call&) = delete;

  bool Await(grpc_server* server, grpc_completion_queue* arrivals) {
    return grpc_server_request_call(server, &call_, &details_, &headers_, queue_, arrivals, this) ==
               GRPC_CALL_OK &&
           grpc_completion_queue_next(arrivals, gpr_inf_future(GPR_CLOCK_MONOTONIC), nullptr)
                   .success != 0;
  }

  void Serve(const Routes& routes) {
    const std::string_view method = TextOfSlice(details_.method);
    const auto route = routes.find(method);
    if (route == routes.end())
      return Answer(Fail(Code::kUnsupported, "this driver does not serve {}", method));
    const CancelScope deadline([this] {
      return gpr_time_cmp(gpr_now(details_.deadline.clock_type), details_.deadline) > 0;
    });
    const Result<std::string> reply = route->second(Receive());
    if (!reply) LogWarning("{}: {}", method, reply.error().message);
    Answer(reply);
  }

 private:
  // Empty if none came, which no call that changes anything accepts.
  std::string Receive() {
    grpc_byte_buffer* buffer = nullptr;
    std::array<grpc_op, 1> operations{};
    operations[0].op = GRPC_OP_RECV_MESSAGE;
    operations[0].data.recv_message.recv_message = &buffer;
    Run(operations);
    std::string bytes;
    if (grpc_byte_buffer_reader reader;
        buffer != nullptr && grpc_byte_buffer_reader_init(&reader, buffer) != 0) {
      const grpc_slice whole = grpc_byte_buffer_reader_readall(&reader);
      bytes = TextOfSlice(whole);
      grpc_slice_unref(whole);
      grpc_byte_buffer_reader_destroy(&reader);
    }
    grpc_byte_buffer_destroy(buffer);
    return bytes;
  }

  void Answer(const Result<std::string>& reply) {
    const std::string& text = reply ? *reply : reply.error().message;
    grpc_slice bytes = grpc_slice_from_copied_buffer(text.data(), text.size());
    grpc_byte_buffer* const message = grpc_raw_byte_buffer_create(&bytes, 1);
    int cancelled = 0;
    std::array<grpc_op, 4> operations{};
    operations[0].op = GRPC_OP_SEND_INITIAL_METADATA;
    operations[1].op = GRPC_OP_RECV_CLOSE_ON_SERVER;
    operations[1].data.recv_close_on_server.cancelled = &cancelled;
    operations[2].op = GRPC_OP_SEND_STATUS_FROM_SERVER;
    operations[2].data.send_status_from_server.status =
        reply ? GRPC_STATUS_OK : GrpcStatusOf(reply.error().code);
    operations[2].data.send_status_from_server.status_details = reply ? nullptr : &bytes;
    operations[3].op = GRPC_OP_SEND_MESSAGE;
    operations[3].data.send_message.send_message = message;
    Run(std::span(operations).first(reply ? 4 : 3));
    grpc_byte_buffer_destroy(message);
    grpc_slice_unref(bytes);
  }

  void Run(std::span<const grpc_op> operations) {
    if (grpc_call_start_batch(call_, operations.data(), operations.size(), this, nullptr) ==
        GRPC_CALL_OK) {
      grpc_completion_queue_pluck(queue_, this, gpr_inf_future(GPR_CLOCK_MONOTONIC), nullptr);
    }
  }

  grpc_completion_queue* const queue_ = grpc_completion_queue_create_for_pluck(nullptr);
  grpc_call* call_ = nullptr;
  grpc_call_details details_{};
  grpc_metadata_array headers_{};
};

GrpcServer::GrpcServer(Routes routes)
    : routes_(std::move(routes)), handlers_("csi", kCallsAtOnce, kCallsWaiting) {}

Result<std::unique_ptr<GrpcServer>> GrpcServer::Start(const std::string& socket, Routes routes) {
  // gRPC would take the socket from a driver that is running.
  if (const auto free = rpc::ListenUnix(socket); !free)
    return Wrap(free.error(), "cannot serve at " + socket);
  gpr_set_log_function([](gpr_log_func_args* line) { LogDebug("gRPC: {}", line->message); });
  absl::SetMutexDeadlockDetectionMode(absl::OnDeadlockCycle::kIgnore);
  grpc_init();

  std::unique_ptr<GrpcServer> self(new GrpcServer(std::move(routes)));
  self->server_ = grpc_server_create(nullptr, nullptr);
  self->arrivals_ = grpc_completion_queue_create_for_next(nullptr);
  grpc_server_register_completion_queue(self->server_, self->arrivals_, nullptr);
  grpc_server_credentials* const credentials = grpc_insecure_server_credentials_create();
  // Whoever can connect can mount anything, so the socket is never open to others.
  const mode_t mask = umask(S_IRWXG | S_IRWXO);
  const int bound =
      grpc_server_add_http2_port(self->server_, ("unix:" + socket).c_str(), credentials);
  umask(mask);
  grpc_server_credentials_release(credentials);
  if (bound == 0)
    return Fail(Code::kIo, "cannot serve at {}; a socket's path may have 107 bytes", socket);
  grpc_server_start(self->server_);
  std::thread(&GrpcServer::Accept, self.get()).detach();
  return self;
}

void GrpcServer::Accept() {
  while (true) {
    auto call = std::make_unique<Call>();
    // One that finds the queue full is cancelled, and its caller tries again.
    if (call->Await(server_, arrivals_))
      handlers_.TrySubmit([this, call = std::move(call)] { call->Serve(routes_); });
  }
}

}  // namespace pcache::csi
