#pragma once

#include <expected>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "base/clock.h"

struct grpc_call;
struct grpc_channel;
struct grpc_completion_queue;

// Blocking calls over gRPC's C core, which knows only bytes. The C++ library would bring in the
// full protobuf runtime beside our lite one.
namespace pcache::store::etcd {

struct GrpcError {
  // The protocol's status codes, as far as they are told apart here.
  enum class Kind : uint8_t {
    kInvalidArgument = 3,
    kFailedPrecondition = 9,
    kOutOfRange = 11,
    kUnimplemented = 12,
    kUnavailable = 14,
    kInterrupted = 255,  // By a CancelScope.
  };

  Kind kind = Kind::kUnavailable;
  std::string message;
};

template <typename T>
using GrpcResult = std::expected<T, GrpcError>;

// In PEM. An empty `authorities` means the system's.
struct TlsKeys {
  std::string authorities;
  std::string certificate;
  std::string key;
};

// A connection to HOST:PORT, made on first use and never through a proxy. Thread-safe.
class GrpcChannel {
 public:
  GrpcChannel(const std::string& endpoint, const std::optional<TlsKeys>& tls);
  ~GrpcChannel();
  GrpcChannel(const GrpcChannel&) = delete;
  GrpcChannel& operator=(const GrpcChannel&) = delete;

  [[nodiscard]] bool connected() const;

 private:
  friend class GrpcCall;

  grpc_channel* channel_ = nullptr;
};

// One call, for one thread. Its waits honour CancelScope, and destruction ends it.
class GrpcCall {
 public:
  using Headers = std::vector<std::pair<std::string, std::string>>;

  // `channel` must outlive the call. Instant::max() is no deadline.
  GrpcCall(GrpcChannel& channel, const char* method, Headers headers, Instant deadline);
  ~GrpcCall();
  GrpcCall(const GrpcCall&) = delete;
  GrpcCall& operator=(const GrpcCall&) = delete;

  // Either this: the only request, and the only reply.
  [[nodiscard]] GrpcResult<std::string> Exchange(const std::string& request);
  // Or this, which returns the first of many replies, and then Next until it fails.
  [[nodiscard]] GrpcResult<std::string> Subscribe(const std::string& request);
  [[nodiscard]] GrpcResult<std::string> Next();

 private:
  class Step;

  GrpcResult<std::string> Receive(Step& step);

  const Headers headers_;
  grpc_completion_queue* const queue_;
  grpc_call* const call_;
};

}  // namespace pcache::store::etcd
