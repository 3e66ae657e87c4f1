#include "rpc/stream.h"

#include <linux/tcp.h>
#include <netinet/in.h>
#include <poll.h>
#include <sys/ioctl.h>
#include <sys/sendfile.h>
#include <sys/socket.h>

#include <algorithm>
#include <cerrno>
#include <cstring>
#include <utility>
#include <vector>

#include "base/cancel.h"

namespace pcache::rpc {
namespace {

// How many silences one connection may last while others to the same peer are moving.
constexpr int kSilencesOfAStall = 8;

// A reader that lacks at least the first is woken for no less, up to the second.
constexpr size_t kMinBulkBytes = 96 * kKiB;
constexpr size_t kMaxBulkBytes = 256 * kKiB;

struct alignas(cmsghdr) DescriptorSpace {
  std::array<char, CMSG_SPACE(sizeof(int))> bytes{};
};

// Changes whenever the kernel moves bytes for us. poll does not tell: a send queue drains, and
// segments arrive out of order, for a long time before it reports anything.
uint64_t KernelProgress(int socket) {
  int unread = 0;
  ioctl(socket, FIONREAD, &unread);
  tcp_info tcp{};
  socklen_t size = sizeof(tcp);
  getsockopt(socket, IPPROTO_TCP, TCP_INFO, &tcp, &size);
  return tcp.tcpi_bytes_acked + tcp.tcpi_delivered + tcp.tcpi_data_segs_in + unread;
}

bool IsTcpSocket(int socket) {
  int family = AF_UNIX;
  socklen_t size = sizeof(family);
  getsockopt(socket, SOL_SOCKET, SO_DOMAIN, &family, &size);
  return family != AF_UNIX;
}

// Decides what follows a send or receive that failed with `error_number`: success means try again.
Status AwaitRetry(int error_number, int socket, int16_t events, const Patience& patience) {
  if (error_number == EAGAIN || error_number == EINTR) return AwaitSocket(socket, events, patience);
  return Fail(Code::kUnreachable, "{}",
              FailErrno(error_number, events == POLLIN ? "receive" : "send").error().message);
}

void WakeReaderAt(int socket, size_t bytes) {
  const int mark = static_cast<int>(bytes);
  setsockopt(socket, SOL_SOCKET, SO_RCVLOWAT, &mark, sizeof(mark));
}

iovec IovecOf(ByteView bytes) { return {const_cast<std::byte*>(bytes.data()), bytes.size()}; }

// Drops the first `bytes` bytes, and any empty pieces after them.
void Consume(std::span<iovec>& pieces, size_t bytes) {
  while (!pieces.empty() && bytes >= pieces.front().iov_len) {
    bytes -= pieces.front().iov_len;
    pieces = pieces.subspan(1);
  }
  if (pieces.empty()) return;
  pieces.front().iov_base = static_cast<std::byte*>(pieces.front().iov_base) + bytes;
  pieces.front().iov_len -= bytes;
}

void Attach(int descriptor, DescriptorSpace& space, msghdr& message) {
  message.msg_control = space.bytes.data();
  message.msg_controllen = space.bytes.size();
  cmsghdr* control = CMSG_FIRSTHDR(&message);
  control->cmsg_level = SOL_SOCKET;
  control->cmsg_type = SCM_RIGHTS;
  control->cmsg_len = CMSG_LEN(sizeof(int));
  std::memcpy(CMSG_DATA(control), &descriptor, sizeof(int));
}

// Keeps the last descriptor that arrived and closes any others.
void Detach(msghdr& message, UniqueFd& descriptor) {
  const cmsghdr* control = CMSG_FIRSTHDR(&message);
  if (control == nullptr || control->cmsg_type != SCM_RIGHTS) return;
  for (size_t at = 0; CMSG_LEN(at + sizeof(int)) <= control->cmsg_len; at += sizeof(int)) {
    int fd = -1;
    std::memcpy(&fd, CMSG_DATA(control) + at, sizeof(int));
    descriptor.Reset(fd);
  }
}

}  // namespace

Status AwaitSocket(int socket, int16_t events, const Patience& patience) {
  uint64_t own_progress = 0;
  uint64_t arrivals = 0;
  Duration stalled = 0s;  // Since this connection moved.
  Duration silent = 0s;   // Since any to the peer did.
  while (!Cancelled()) {
    const Instant began = Now();
    pollfd wanted{.fd = socket, .events = events};
    if (poll(&wanted, 1, static_cast<int>(kCancelPollInterval / 1ms)) > 0) return {};
    // A wait that took much longer than it was meant to is our own pause, not the peer's.
    const Duration waited = std::min<Duration>(Now() - began, 2 * kCancelPollInterval);
    stalled += waited;
    silent += waited;
    if (const uint64_t now = KernelProgress(socket); std::exchange(own_progress, now) != now) {
      stalled = silent = 0s;
    }
    const uint64_t now = patience.arrivals != nullptr ? patience.arrivals->load() : 0;
    if (std::exchange(arrivals, now) != now) silent = 0s;
    if (std::max(silent, stalled / kSilencesOfAStall) >= patience.silence) {
      return Fail(Code::kUnreachable, "no answer for {:.1f} s", stalled / 1.0s);
    }
  }
  return Fail(Code::kInterrupted, "interrupted");
}

Stream::Stream(UniqueFd socket, Patience patience)
    : socket_(std::move(socket)), patience_(patience), is_tcp_(IsTcpSocket(socket_.get())) {}

Stream::~Stream() {
  if (socket_) shutdown(socket(), SHUT_RDWR);
}

void Stream::Disown() {
  std::ignore = socket_.Release();
  std::ignore = descriptor_.Release();
}

Status Stream::Send(std::initializer_list<ByteView> pieces, int descriptor) {
  if (tls_) return SendEncrypted(pieces);
  std::array<iovec, 3> all;
  PCACHE_CHECK(pieces.size() <= all.size());
  std::ranges::transform(pieces, all.begin(), IovecOf);
  return SendRaw(std::span(all).first(pieces.size()), descriptor);
}

Status Stream::SendFile(int file, ByteRange range) {
  PCACHE_CHECK(!tls_);
  auto next = static_cast<off_t>(range.offset);
  while (std::cmp_less(next, range.end())) {
    const ssize_t sent = sendfile(socket(), file, &next, range.end() - next);
    if (sent > 0) continue;
    // If it was the socket that failed, this fails too.
    if (sent == 0 || (errno != EAGAIN && errno != EINTR)) {
      return Send({std::vector<std::byte>(range.end() - next)});
    }
    PCACHE_TRY(AwaitSocket(socket(), POLLOUT, patience_));
  }
  return {};
}

Status Stream::Receive(ByteBuffer out) {
  if (tls_) return ReceiveEncrypted(out);
  if (const size_t ready = std::min(out.size(), unread_.size()); ready > 0) {
    std::memcpy(out.data(), unread_.data(), ready);
    unread_ = unread_.subspan(ready);
    out = out.subspan(ready);
  }
  while (!out.empty()) {
    std::array pieces = {IovecOf(out), IovecOf(ahead_)};
    const size_t received = PCACHE_TRY(ReceiveRaw(pieces));
    const size_t wanted = std::min(received, out.size());
    unread_ = ByteView(ahead_).first(received - wanted);
    out = out.subspan(wanted);
  }
  return {};
}

Status Stream::AwaitInput() const {
  return has_input() ? Status() : AwaitSocket(socket(), POLLIN, patience_);
}

Status Stream::SendRaw(std::span<iovec> pieces, int descriptor) {
  while (!pieces.empty()) {
    DescriptorSpace space;
    msghdr message{.msg_iov = pieces.data(), .msg_iovlen = pieces.size()};
    if (descriptor >= 0) Attach(descriptor, space, message);
    const ssize_t sent = sendmsg(socket(), &message, MSG_NOSIGNAL);
    if (sent < 0) {
      PCACHE_TRY(AwaitRetry(errno, socket(), POLLOUT, patience_));
      continue;
    }
    descriptor = -1;
    Consume(pieces, sent);
  }
  return {};
}

Result<size_t> Stream::ReceiveRaw(std::span<iovec> pieces) {
  while (true) {
    DescriptorSpace space;
    msghdr message{.msg_iov = pieces.data(), .msg_iovlen = pieces.size()};
    if (!is_tcp_) {
      message.msg_control = space.bytes.data();
      message.msg_controllen = space.bytes.size();
    }
    const ssize_t received = recvmsg(socket(), &message, MSG_CMSG_CLOEXEC);
    if (received == 0) return Fail(Code::kUnreachable, "the connection was closed");
    if (received > 0) {
      Detach(message, descriptor_);
      if (patience_.arrivals != nullptr) ++*patience_.arrivals;
      return received;
    }
    const int error_number = errno;
    // Under TLS the first piece is only room, which the peer need not fill.
    const bool bulk = is_tcp_ && !tls_ && pieces[0].iov_len >= kMinBulkBytes;
    if (bulk) WakeReaderAt(socket(), std::min(pieces[0].iov_len, kMaxBulkBytes));
    PCACHE_TRY(AwaitRetry(error_number, socket(), POLLIN, patience_));
    if (bulk) WakeReaderAt(socket(), 1);
  }
}

Result<std::string> Stream::StartTls(const TlsContext& context) {
  if (has_input()) return Fail(Code::kInvalid, "the peer spoke out of turn before TLS began");
  tls_ = std::make_unique<TlsSession>(context);
  while (true) {
    const bool done = PCACHE_TRY(tls_->Negotiate());
    PCACHE_TRY(FlushTls());
    if (done) return tls_->Binding();
    PCACHE_TRY(FeedTls());
  }
}

Status Stream::SendEncrypted(std::initializer_list<ByteView> pieces) {
  size_t room = TlsSession::kBatchBytes;
  for (ByteView piece : pieces) {
    while (!piece.empty()) {
      const size_t size = std::min(piece.size(), room);
      PCACHE_TRY(tls_->Encrypt(piece.first(size)));
      piece = piece.subspan(size);
      room -= size;
      if (room > 0) continue;
      PCACHE_TRY(FlushTls());
      room = TlsSession::kBatchBytes;
    }
  }
  return FlushTls();
}

Status Stream::ReceiveEncrypted(ByteBuffer out) {
  while (!out.empty()) {
    const size_t size = PCACHE_TRY(tls_->Decrypt(out));
    if (size == 0) PCACHE_TRY(FeedTls());
    out = out.subspan(size);
  }
  return {};
}

Status Stream::FlushTls() {
  for (ByteView bytes = tls_->Outgoing(); !bytes.empty(); bytes = tls_->Outgoing()) {
    iovec piece = IovecOf(bytes);
    PCACHE_TRY(SendRaw({&piece, 1}, -1));
    tls_->Sent(bytes.size());
  }
  return {};
}

Status Stream::FeedTls() {
  iovec piece = IovecOf(tls_->Room());
  const size_t received = PCACHE_TRY(ReceiveRaw({&piece, 1}));
  tls_->Received(received);
  return {};
}

}  // namespace pcache::rpc
