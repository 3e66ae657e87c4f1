#pragma once

#include <sys/uio.h>

#include <array>
#include <atomic>
#include <initializer_list>
#include <memory>

#include "base/bytes.h"
#include "base/clock.h"
#include "base/result.h"
#include "base/unique_fd.h"
#include "rpc/tls.h"

namespace pcache::rpc {

// How long to wait for a peer.
struct Patience {
  Duration silence = Duration::max();
  // Counts what arrives on all connections to the peer. On a crowded link one of them can stall for
  // seconds, so while the others move it is given several times as long.
  std::atomic<uint64_t>* arrivals = nullptr;
};

// Waits for `events` on a socket. Fails with kUnreachable after a silence, which is time that this
// process spent running while no byte moved in either direction.
[[nodiscard]] Status AwaitSocket(int socket, int16_t events, const Patience& patience);

// The bytes of a non-blocking stream socket, plain or under TLS. For one thread at a time.
// Every function blocks, honours CancelScope, and fails with kUnreachable if the peer has gone or
// is silent. After any failure the stream is out of step and must be closed.
class Stream {
 public:
  explicit Stream(UniqueFd socket, Patience patience = {});
  // Hangs up, which closing would not do while a forked child has a copy of the socket.
  ~Stream();
  Stream(const Stream&) = delete;
  Stream& operator=(const Stream&) = delete;

  // `descriptor` is duplicated into the peer, unless it is -1.
  [[nodiscard]] Status Send(std::initializer_list<ByteView> pieces, int descriptor = -1);
  // Not under TLS. Zeros stand in for what cannot be read. The thread must block SIGPIPE.
  [[nodiscard]] Status SendFile(int file, ByteRange range);
  [[nodiscard]] Status Receive(ByteBuffer out);
  // Saves Receive a system call when the peer cannot have answered yet.
  [[nodiscard]] Status AwaitInput() const;

  // Returns TlsSession::Binding.
  [[nodiscard]] Result<std::string> StartTls(const TlsContext& context);

  // The last one that arrived.
  [[nodiscard]] UniqueFd TakeDescriptor() { return std::move(descriptor_); }

  // Leaves the socket open and untouched at destruction.
  void Disown();

  [[nodiscard]] int socket() const { return socket_.get(); }
  [[nodiscard]] bool is_tcp() const { return is_tcp_; }
  [[nodiscard]] bool is_encrypted() const { return tls_ != nullptr; }
  // Whether bytes have left the socket that Receive has not yet returned.
  [[nodiscard]] bool has_input() const { return !unread_.empty() || (tls_ && tls_->has_input()); }

 private:
  [[nodiscard]] Status SendRaw(std::span<iovec> pieces, int descriptor);
  [[nodiscard]] Result<size_t> ReceiveRaw(std::span<iovec> pieces);
  [[nodiscard]] Status SendEncrypted(std::initializer_list<ByteView> pieces);
  [[nodiscard]] Status ReceiveEncrypted(ByteBuffer out);
  [[nodiscard]] Status FlushTls();
  [[nodiscard]] Status FeedTls();

  UniqueFd socket_;
  const Patience patience_;
  const bool is_tcp_;
  std::unique_ptr<TlsSession> tls_;
  UniqueFd descriptor_;
  // Takes whatever follows the bytes asked for, so that a small frame costs one system call.
  std::array<std::byte, 8 * kKiB> ahead_;
  ByteView unread_;  // Part of ahead_.
};

}  // namespace pcache::rpc
