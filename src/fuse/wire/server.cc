#include "fuse/wire/server.h"

#include <fcntl.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/mman.h>

#include <algorithm>
#include <cerrno>
#include <system_error>

#include "base/cancel.h"
#include "base/log.h"
#include "base/thread_pool.h"

namespace pcache::fuse {
namespace {

constexpr size_t kMaxServerThreads = 1024;
constexpr size_t kSpareServerThreads = 2;
constexpr std::chrono::milliseconds kThreadIdleLimit = 10s;
constexpr uint64_t kThreadStackBytes = 32 * kKiB;  // As much as a handler touches.

// Programs do not expect EINTR from a disk, so a passing signal must not fail a short request.
constexpr Duration kInterruptGrace = 1s;

// The memory that a request touches while it is in progress.
uint64_t FootprintOf(Request request) {
  const uint32_t opcode = request.header().opcode;
  uint64_t bytes = kThreadStackBytes + request.header().len;
  if (opcode == FUSE_READ || opcode == FUSE_READDIR || opcode == FUSE_READDIRPLUS) {
    bytes += request.Take<fuse_read_in>().value_or(fuse_read_in{}).size;
  }
  return bytes;
}

// flock() sends its unlocks as waits too.
bool WaitsForLock(Request request) {
  return request.header().opcode == FUSE_SETLKW &&
         request.Take<fuse_lk_in>().value_or(fuse_lk_in{}).lk.type != F_UNLCK;
}

// Edge-triggered, because a level would wake a second thread for every request.
int WatchDevice(int epoll, int operation, int device) {
  epoll_event event{.events = EPOLLIN | EPOLLET};
  return epoll_ctl(epoll, operation, device, &event);
}

}  // namespace

Result<std::unique_ptr<Server>> Server::Start(Device& device, Handler handler,
                                              uint64_t memory_bytes) {
  std::unique_ptr<Server> server(new Server(device, std::move(handler), memory_bytes));
  const int epoll = server->epoll_.get();
  epoll_event stop{.events = EPOLLIN};
  if (epoll_ctl(epoll, EPOLL_CTL_ADD, server->stop_event_.get(), &stop) != 0 ||
      WatchDevice(epoll, EPOLL_CTL_ADD, device.fd()) != 0) {
    return FailErrno(errno, "watch /dev/fuse");
  }
  {
    const std::scoped_lock lock(server->mutex_);
    server->Spawn();
    if (server->threads_.empty()) return Fail(Code::kIo, "cannot start a thread");
  }
  return server;
}

Server::Server(Device& device, Handler handler, uint64_t memory_bytes)
    : device_(device),
      handler_(std::move(handler)),
      memory_bytes_(memory_bytes),
      epoll_(epoll_create1(EPOLL_CLOEXEC)),
      stop_event_(eventfd(0, EFD_CLOEXEC)) {}

Server::~Server() {
  CancelAt(Instant::min());
  StopThreads();
  for (Thread& thread : threads_) thread.thread.join();
}

void Server::StopThreads() {
  const std::scoped_lock lock(mutex_);
  stopping_ = true;
  has_room_.notify_all();
  eventfd_write(stop_event_.get(), 1);
}

void Server::Spawn() {
  if (stopping_) return;
  threads_.remove_if([](Thread& thread) {
    if (thread.finished) thread.thread.join();
    return thread.finished;
  });
  if (threads_.size() >= kMaxServerThreads) return;
  Thread& thread = threads_.emplace_back();
  try {
    thread.thread = std::thread([this, &thread] { Run(thread); });
    ++free_threads_;
  } catch (const std::system_error& error) {
    threads_.pop_back();
    LogWarning("start a thread for the mount: {}; requests will queue", error.what());
  }
}

void Server::Run(Thread& self) {
  NameThisThread("fuse");
  // Mapped, so that only the pages a request has touched are resident.
  void* const memory = mmap(nullptr, Device::kBufferBytes, PROT_READ | PROT_WRITE,
                            MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  PCACHE_CHECK(memory != MAP_FAILED);
  const ByteBuffer buffer(static_cast<std::byte*>(memory), Device::kBufferBytes);
  const CancelScope scope(
      [&] { return Now() >= std::min(self.cancel_at.load(), cancel_at_.load()); });

  bool quiet = false;
  while (std::optional<Request> request = NextRequest(buffer, quiet)) {
    if (request->header().opcode == FUSE_INTERRUPT) {
      Interrupt(*request);
      quiet = false;
    } else {
      quiet = Serve(self, *request, buffer);
    }
  }

  munmap(memory, buffer.size());
  const std::scoped_lock lock(mutex_);
  resident_bytes_ -= self.resident_bytes;
  self.finished = true;
}

std::optional<Request> Server::NextRequest(ByteBuffer buffer, bool quiet) {
  if (quiet && linger_.Begin()) {
    // Or the request would wake another thread all the same.
    WatchDevice(epoll_.get(), EPOLL_CTL_DEL, device_.fd());
    const Instant limit = Now() + Linger::kLimit;
    std::optional<Request> request = Receive(buffer);
    while (!request && Now() < limit) request = Receive(buffer);
    const bool paid_off = request && Now() < limit;
    PCACHE_CHECK(WatchDevice(epoll_.get(), EPOLL_CTL_ADD, device_.fd()) == 0);
    linger_.End(paid_off);
    if (request) return request;
  }
  while (AwaitRequest()) {
    if (std::optional<Request> request = Receive(buffer)) {
      // One edge can stand for several requests. This wakes another thread if any are left.
      WatchDevice(epoll_.get(), EPOLL_CTL_MOD, device_.fd());
      return request;
    }
  }
  return std::nullopt;
}

std::optional<Request> Server::Receive(ByteBuffer buffer) {
  const Result<std::optional<Request>> request = device_.Receive(buffer);
  if (Is(request, Code::kUnavailable)) {
    ended_ = true;
    StopThreads();
  } else if (!request) {
    LogError("{}", request.error().message);
    WatchDevice(epoll_.get(), EPOLL_CTL_MOD, device_.fd());
  }
  return request.value_or(std::nullopt);
}

bool Server::AwaitRequest() {
  while (true) {
    epoll_event event{};
    const int ready = epoll_wait(epoll_.get(), &event, 1, kThreadIdleLimit.count());
    std::unique_lock lock(mutex_);
    if (ready > 0) has_room_.wait(lock, [&] { return stopping_ || busy_bytes_ < memory_bytes_; });
    if (stopping_ || (ready == 0 && free_threads_ > kSpareServerThreads)) {
      --free_threads_;
      return false;
    }
    if (ready > 0) return true;
  }
}

bool Server::Serve(Thread& self, Request& request, ByteBuffer buffer) {
  const uint64_t footprint = FootprintOf(request);
  const bool waits_for_lock = WaitsForLock(request);
  ++requests_;
  {
    const std::scoped_lock lock(mutex_);
    self.unique = request.header().unique;
    self.cancel_at = Instant::max();
    self.interruptible_at = Now() + (waits_for_lock ? 0s : kInterruptGrace);
    if (footprint > self.resident_bytes) {
      resident_bytes_ += footprint - std::exchange(self.resident_bytes, footprint);
    }
    // Waiters must never keep out the request that would release them.
    if (!waits_for_lock) busy_bytes_ += footprint;
    if (--free_threads_ == 0) Spawn();
  }

  device_.Send(request, handler_(request));

  std::unique_lock lock(mutex_);
  self.unique = 0;
  ++free_threads_;
  if (!waits_for_lock) busy_bytes_ -= footprint;
  has_room_.notify_all();
  const bool quiet = busy_bytes_ == 0 && !stopping_;
  if (resident_bytes_ > memory_bytes_) {
    resident_bytes_ -= std::exchange(self.resident_bytes, 0);
    lock.unlock();
    madvise(buffer.data(), buffer.size(), MADV_DONTNEED);
  }
  return quiet;
}

void Server::Interrupt(Request& request) {
  const Result<fuse_interrupt_in> in = request.Take<fuse_interrupt_in>();
  if (!in) return;
  {
    const std::scoped_lock lock(mutex_);
    const auto serving = std::ranges::find(threads_, in->unique, &Thread::unique);
    if (serving != threads_.end()) {
      serving->cancel_at = serving->interruptible_at;
      return;
    }
  }
  // Either it has been answered, or its thread has yet to note it and the kernel will ask again.
  device_.Send(request, Reply::Errno(EAGAIN));
}

}  // namespace pcache::fuse
