#pragma once

#include <deque>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <string_view>
#include <vector>

#include "base/bytes.h"
#include "base/clock.h"
#include "base/result.h"

namespace pcache::origin::http {

enum StatusCode : uint16_t {
  kOk = 200,
  kPartialContent = 206,
  kMultipleChoices = 300,
  kNotModified = 304,
  kBadRequest = 400,
  kUnauthorized = 401,
  kForbidden = 403,
  kNotFound = 404,
  kMethodNotAllowed = 405,
  kRequestTimeout = 408,
  kConflict = 409,
  kPreconditionFailed = 412,
  kRangeNotSatisfiable = 416,
  kTooManyRequests = 429,
  kInternalServerError = 500,
  kNotImplemented = 501,
  kServiceUnavailable = 503,
  kInsufficientStorage = 507,
};

// Names are in lower case.
using Headers = std::map<std::string, std::string, std::less<>>;

// Why no whole response arrived.
enum class Fault : uint8_t {
  kNone,
  kUnreachable,  // No such host, or the connection was refused.
  kTls,
  kStalled,
  kBroken,
};

struct Response {
  Fault fault = Fault::kNone;
  std::string fault_text;
  int status = 0;
  Headers headers;
  std::string body;  // Empty if a Receiver took it.

  [[nodiscard]] bool ok() const {
    return fault == Fault::kNone && status >= kOk && status < kMultipleChoices;
  }
  // Empty if absent.
  [[nodiscard]] std::string_view header(std::string_view name) const;
};

// Takes the body of a successful response as it arrives. An error ends the request.
class Receiver {
 public:
  virtual ~Receiver() = default;

  // Called once a response, before its first byte.
  [[nodiscard]] virtual Status Begin(const Response& response) = 0;
  // Returns whether to go on. Stopping is not a fault, but costs the connection.
  [[nodiscard]] virtual Result<bool> Take(ByteView bytes) = 0;
};

struct Body {
  uint64_t size = 0;
  std::function<Status(uint64_t offset, ByteBuffer out)> read;
};

[[nodiscard]] Body TextBody(std::string text);

struct Request {
  std::string method = "GET";
  std::string url;  // Sent as it is, with no normalising.
  Headers headers;
  Body body;  // For PUT, POST and PATCH.
  Receiver* receiver = nullptr;
  // How long nothing may move. Time spent in `body` and `receiver` does not count.
  Duration stall_timeout = 5s;
  bool bypass_proxy = false;
};

// Makes blocking HTTP/1.1 requests over kept-alive connections. It neither retries nor follows
// redirects. Thread-safe.
class Client {
 public:
  // Trusts the certificates in the file `ca_bundle`, or the system's if that is empty.
  explicit Client(std::string ca_bundle);
  ~Client();
  Client(const Client&) = delete;
  Client& operator=(const Client&) = delete;

  // Trouble with the network is a Response with a fault. An error is our own side's: cancellation,
  // a malformed header, or whatever the body or the receiver returned.
  [[nodiscard]] Result<Response> Send(const Request& request);

 private:
  class Connection;

  const std::string ca_bundle_;
  std::mutex mutex_;                                                  // Guards idle_.
  std::deque<std::pair<Instant, std::unique_ptr<Connection>>> idle_;  // Longest idle first.
};

}  // namespace pcache::origin::http
