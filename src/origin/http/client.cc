#include "origin/http/client.h"

#include <curl/curl.h>

#include <algorithm>
#include <array>
#include <cstring>

#include "base/cancel.h"
#include "base/text.h"
#include "origin/http/authorities.h"
#include "origin/http/fields.h"
#include "origin/http/url.h"

namespace pcache::origin::http {
namespace {

using CurlLong = long;  // NOLINT(google-runtime-int): what curl_easy_setopt takes.

constexpr CurlLong kTransferBufferBytes = 256 * kKiB;
// A listing of a thousand longest keys, each percent-encoded, takes about 4 MiB.
constexpr size_t kMaxBufferedBodyBytes = 16 * kMiB;
constexpr size_t kMaxHeaders = 1000;
constexpr size_t kMaxIdleConnections = 128;
// Each keeps its buffers, so those of one burst are not kept for good.
constexpr Duration kLongestIdling = 10s;
constexpr int kPollMs = kCancelPollInterval / 1ms;

using HeaderList = std::unique_ptr<curl_slist, decltype(&curl_slist_free_all)>;

Result<HeaderList> MakeHeaderList(const Headers& headers) {
  // Waiting for "100 Continue" would add a round trip to every upload.
  HeaderList list(curl_slist_append(nullptr, "Expect:"), curl_slist_free_all);
  for (const auto& [name, value] : headers) {
    const std::string line = value.empty() ? name + ';' : fmt::format("{}: {}", name, value);
    if (line.contains('\r') || line.contains('\n') || line.contains('\0')) {
      return Fail(Code::kInvalid, "the value for the header {} has a line break in it", name);
    }
    curl_slist_append(list.get(), line.c_str());
  }
  return list;
}

Fault FaultOf(CURLcode code) {
  switch (code) {
    case CURLE_COULDNT_RESOLVE_PROXY:
    case CURLE_COULDNT_RESOLVE_HOST:
    case CURLE_COULDNT_CONNECT:
      return Fault::kUnreachable;
    case CURLE_SSL_CONNECT_ERROR:
    case CURLE_PEER_FAILED_VERIFICATION:
    case CURLE_SSL_CACERT_BADFILE:
      return Fault::kTls;
    case CURLE_OPERATION_TIMEDOUT:
      return Fault::kStalled;
    default:
      return Fault::kBroken;
  }
}

// One request in progress, and libcurl's callbacks into it.
class Transfer {
 public:
  explicit Transfer(const Request& request) : request_(request) {}

  void Attach(CURL* easy) {
    curl_easy_setopt(easy, CURLOPT_ERRORBUFFER, error_text_.data());
    curl_easy_setopt(easy, CURLOPT_HEADERFUNCTION, &Forward<&Transfer::OnHeader>);
    curl_easy_setopt(easy, CURLOPT_HEADERDATA, this);
    curl_easy_setopt(easy, CURLOPT_WRITEFUNCTION, &Forward<&Transfer::OnBody>);
    curl_easy_setopt(easy, CURLOPT_WRITEDATA, this);
    curl_easy_setopt(easy, CURLOPT_READFUNCTION, &Forward<&Transfer::OnUpload>);
    curl_easy_setopt(easy, CURLOPT_READDATA, this);
    curl_easy_setopt(easy, CURLOPT_SEEKFUNCTION, &OnRewind);
    curl_easy_setopt(easy, CURLOPT_SEEKDATA, this);
  }

  [[nodiscard]] bool stalled() const { return Now() - last_progress_ > request_.stall_timeout; }

  Result<Response> Finish(CURLcode code) {
    PCACHE_TRY(own_side_);
    // A server that refuses an upload may hang up on the rest of it; its answer still stands.
    const bool refused = code == CURLE_SEND_ERROR && response_.status >= kMultipleChoices;
    if (code != CURLE_OK && !stopped_ && !refused) {
      response_.fault = FaultOf(code);
      response_.fault_text = error_text_[0] != 0 ? error_text_.data() : curl_easy_strerror(code);
    }
    return std::move(response_);
  }

 private:
  template <size_t (Transfer::*Handler)(std::span<char>)>
  static size_t Forward(char* data, size_t size, size_t count, void* self) {
    auto& transfer = *static_cast<Transfer*>(self);
    const size_t handled = (transfer.*Handler)({data, size * count});
    transfer.last_progress_ = Now();
    return handled;
  }

  // libcurl starts again by itself when a kept-alive connection turns out to be dead.
  static int OnRewind(void* self, curl_off_t offset, int /*origin*/) {
    static_cast<Transfer*>(self)->sent_ = static_cast<uint64_t>(offset);
    return CURL_SEEKFUNC_OK;
  }

  size_t OnHeader(std::span<char> data) {
    const std::string_view line(data.data(), data.size());
    if (line.starts_with("HTTP/")) {
      const auto words = Split(Trim(line), ' ');
      response_.status = static_cast<int>(words.size() > 1 ? ParseCount(words[1]).value_or(0) : 0);
      response_.headers.clear();
    } else if (const size_t colon = line.find(':'); colon != std::string_view::npos) {
      response_.headers[Lowercase(line.substr(0, colon))] = Trim(line.substr(colon + 1));
    }
    return response_.headers.size() > kMaxHeaders ? 0 : data.size();
  }

  size_t OnBody(std::span<char> data) {
    if (request_.receiver == nullptr || !response_.ok()) {
      response_.body.append(data.data(), data.size());
      return response_.body.size() > kMaxBufferedBodyBytes ? 0 : data.size();
    }
    own_side_ = Deliver(std::as_bytes(data));
    return own_side_ && !stopped_ ? data.size() : 0;
  }

  Status Deliver(ByteView bytes) {
    if (!std::exchange(receiving_, true)) PCACHE_TRY(request_.receiver->Begin(response_));
    stopped_ = !PCACHE_TRY(request_.receiver->Take(bytes));
    return {};
  }

  size_t OnUpload(std::span<char> room) {
    const size_t count = std::min(room.size(), request_.body.size - sent_);
    if (count == 0) return 0;
    own_side_ = request_.body.read(sent_, std::as_writable_bytes(room.first(count)));
    sent_ += count;
    return own_side_ ? count : CURL_READFUNC_ABORT;
  }

  const Request& request_;
  Response response_;
  Status own_side_;
  uint64_t sent_ = 0;
  bool receiving_ = false;
  bool stopped_ = false;
  Instant last_progress_ = Now();
  std::array<char, CURL_ERROR_SIZE> error_text_{};
};

}  // namespace

// The multi handle owns the socket. Driving it ourselves, rather than through curl_easy_perform,
// lets a request notice cancellation within milliseconds instead of a second.
class Client::Connection {
 public:
  Connection() { PCACHE_CHECK(easy_ && multi_); }

  Result<Response> Send(const Request& request, const std::string& ca_bundle) {
    const HeaderList headers = PCACHE_TRY(MakeHeaderList(request.headers));
    Transfer transfer(request);
    Configure(request, ca_bundle);
    curl_easy_setopt(easy_.get(), CURLOPT_HTTPHEADER, headers.get());
    transfer.Attach(easy_.get());

    curl_multi_add_handle(multi_.get(), easy_.get());
    const Result<CURLcode> code = Drive(transfer);
    curl_multi_remove_handle(multi_.get(), easy_.get());
    curl_easy_reset(easy_.get());
    return transfer.Finish(PCACHE_TRY(code));
  }

 private:
  void Configure(const Request& request, const std::string& ca_bundle) {
    CURL* easy = easy_.get();
    curl_easy_setopt(easy, CURLOPT_URL, request.url.c_str());
    curl_easy_setopt(easy, CURLOPT_CUSTOMREQUEST, request.method.c_str());
    curl_easy_setopt(easy, CURLOPT_PATH_AS_IS, 1L);
    curl_easy_setopt(easy, CURLOPT_NOSIGNAL, 1L);
    curl_easy_setopt(easy, CURLOPT_TCP_KEEPALIVE, 1L);
    curl_easy_setopt(easy, CURLOPT_HTTP_VERSION, CurlLong{CURL_HTTP_VERSION_1_1});
    curl_easy_setopt(easy, CURLOPT_USERAGENT, "pcache");
    curl_easy_setopt(easy, CURLOPT_SUPPRESS_CONNECT_HEADERS, 1L);
    if (request.receiver != nullptr) {
      curl_easy_setopt(easy, CURLOPT_BUFFERSIZE, kTransferBufferBytes);
    }
    if (request.bypass_proxy) curl_easy_setopt(easy, CURLOPT_NOPROXY, "*");
    if (request.method == "HEAD") curl_easy_setopt(easy, CURLOPT_NOBODY, 1L);
    if (request.method == "PUT" || request.method == "POST" || request.method == "PATCH") {
      curl_easy_setopt(easy, CURLOPT_UPLOAD, 1L);
      curl_easy_setopt(easy, CURLOPT_UPLOAD_BUFFERSIZE, kTransferBufferBytes);
      curl_easy_setopt(easy, CURLOPT_INFILESIZE_LARGE, static_cast<curl_off_t>(request.body.size));
    }
    const Authorities trusted =
        ca_bundle.empty() ? SystemAuthorities() : Authorities{.file = ca_bundle.c_str()};
    curl_easy_setopt(easy, CURLOPT_CAINFO, trusted.file);
    curl_easy_setopt(easy, CURLOPT_CAPATH, trusted.directory);
  }

  Result<CURLcode> Drive(const Transfer& transfer) {
    while (!Cancelled()) {
      int count = 0;
      if (curl_multi_perform(multi_.get(), &count) != CURLM_OK) return CURLE_FAILED_INIT;
      if (const CURLMsg* done = curl_multi_info_read(multi_.get(), &count)) {
        return done->data.result;
      }
      if (transfer.stalled()) return CURLE_OPERATION_TIMEDOUT;
      curl_multi_poll(multi_.get(), nullptr, 0, kPollMs, nullptr);
    }
    return Fail(Code::kInterrupted, "interrupted");
  }

  std::unique_ptr<CURLM, decltype(&curl_multi_cleanup)> multi_{curl_multi_init(),
                                                               curl_multi_cleanup};
  std::unique_ptr<CURL, decltype(&curl_easy_cleanup)> easy_{curl_easy_init(), curl_easy_cleanup};
};

std::string_view Response::header(std::string_view name) const {
  const auto found = headers.find(name);
  return found == headers.end() ? std::string_view() : found->second;
}

Body TextBody(std::string text) {
  const uint64_t size = text.size();
  return {.size = size, .read = [text = std::move(text)](uint64_t offset, ByteBuffer out) {
            std::memcpy(out.data(), text.data() + offset, out.size());
            return Status();
          }};
}

Client::Client(std::string ca_bundle) : ca_bundle_(std::move(ca_bundle)) {
  static const CURLcode kStarted = curl_global_init(CURL_GLOBAL_DEFAULT);
  PCACHE_CHECK(kStarted == CURLE_OK);
}

Client::~Client() = default;

Result<Response> Client::Send(const Request& request) {
  std::unique_ptr<Connection> connection;
  std::vector<std::unique_ptr<Connection>> expired;
  if (const std::scoped_lock lock(mutex_); !idle_.empty()) {
    connection = std::move(idle_.back().second);
    idle_.pop_back();
    for (; !idle_.empty() && Now() - idle_.front().first > kLongestIdling; idle_.pop_front()) {
      expired.push_back(std::move(idle_.front().second));
    }
  }
  expired.clear();
  if (!connection) connection = std::make_unique<Connection>();
  Result<Response> response = connection->Send(request, ca_bundle_);

  const std::scoped_lock lock(mutex_);
  if (idle_.size() < kMaxIdleConnections) idle_.emplace_back(Now(), std::move(connection));
  return response;
}

}  // namespace pcache::origin::http
