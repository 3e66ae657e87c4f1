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

constexpr size_t kMaxServerThreads = Estate::kRooms;
constexpr size_t kSpareServerThreads = 2;
constexpr std::chrono::milliseconds kThreadIdleLimit = 10s;
constexpr uint64_t kThreadStackBytes = 32 * kKiB;  // As much as a handler touches.

// A request that this many daemons have died over may be what kills them.
constexpr int kMaxAttemptsAtRequest = 4;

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
                                              uint64_t memory_bytes, Estate* estate,
                                              std::span<const Unanswered> unanswered) {
  std::unique_ptr<Server> server(new Server(device, std::move(handler), memory_bytes, estate));
  const int epoll = server->epoll_.get();
  epoll_event stop{.events = EPOLLIN};
  if (epoll_ctl(epoll, EPOLL_CTL_ADD, server->stop_event_.get(), &stop) != 0 ||
      WatchDevice(epoll, EPOLL_CTL_ADD, device.fd()) != 0) {
    return FailErrno(errno, "watch /dev/fuse");
  }
  {
    const std::scoped_lock lock(server->mutex_);
    for (const Unanswered& each : unanswered) server->SpawnAt(each.desk, /*inherits=*/true);
    server->Spawn();
    if (server->threads_.empty()) return Fail(Code::kIo, "cannot start a thread");
  }
  return server;
}

Server::Server(Device& device, Handler handler, uint64_t memory_bytes, Estate* estate)
    : device_(device),
      handler_(std::move(handler)),
      memory_bytes_(memory_bytes),
      estate_(estate),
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

void Server::Drain(Instant deadline) {
  StopThreads();
  std::unique_lock lock(mutex_);
  has_room_.wait_until(lock, deadline, [this] { return busy_bytes_ == 0; });
}

void Server::Spawn() {
  if (stopping_) return;
  threads_.remove_if([this](Thread& thread) {
    if (!thread.finished) return false;
    thread.thread.join();
    desks_taken_.erase(thread.number);
    return true;
  });
  size_t desk = 0;
  while (desks_taken_.contains(desk)) ++desk;
  if (desk < kMaxServerThreads) SpawnAt(desk, /*inherits=*/false);
}

void Server::SpawnAt(size_t desk, bool inherits) {
  Thread& thread = threads_.emplace_back(estate_, desk);
  try {
    thread.thread = std::thread([this, &thread, inherits] { Run(thread, inherits); });
    desks_taken_.insert(desk);
    ++free_threads_;
  } catch (const std::system_error& error) {
    threads_.pop_back();
    LogWarning("start a thread for the mount: {}; requests will queue", error.what());
  }
}

void Server::Run(Thread& self, bool inherits) {
  NameThisThread("fuse");
  const CancelScope scope(
      [&] { return Now() >= std::min(self.cancel_at.load(), cancel_at_.load()); });
  if (auto left = inherits ? self.desk.Unanswered(device_) : std::nullopt) Serve(self, *left);
  if (estate_ != nullptr) PrepareForCrash(self);

  bool quiet = false;
  while (std::optional<Request> request = NextRequest(self.desk.buffer(), quiet)) {
    if (request->header().opcode == FUSE_INTERRUPT) {
      Interrupt(*request);
      quiet = false;
    } else {
      quiet = Serve(self, *request);
    }
  }

  self.desk.Tidy();
  const std::scoped_lock lock(mutex_);
  resident_bytes_ -= self.resident_bytes;
  self.finished = true;
}

// Takes at most half of the memory, since beyond all of it every request is followed by tidying.
void Server::PrepareForCrash(Thread& self) {
  constexpr uint64_t kWhole = kThreadStackBytes + Device::kBufferBytes;
  {
    const std::scoped_lock lock(mutex_);
    if (resident_bytes_ + kWhole > memory_bytes_ / 2) return;
    resident_bytes_ += kWhole - std::exchange(self.resident_bytes, kWhole);
  }
  self.desk.MakeResident();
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

bool Server::Serve(Thread& self, Request& request) {
  const uint64_t footprint = FootprintOf(request);
  const bool waits_for_lock = WaitsForLock(request);
  ++requests_;
  bool suspect = false;
  {
    const std::scoped_lock lock(mutex_);
    self.desk.Begin(request);
    const Progress& progress = self.desk.progress();
    suspect = progress.attempts > kMaxAttemptsAtRequest && !waits_for_lock;
    self.unique = request.header().unique;
    self.interruptible_at = Now() + (waits_for_lock ? 0s : kInterruptGrace);
    self.cancel_at = progress.interrupted != 0 ? self.interruptible_at : Instant::max();
    if (footprint > self.resident_bytes) {
      resident_bytes_ += footprint - std::exchange(self.resident_bytes, footprint);
    }
    // Waiters must never keep out the request that would release them.
    if (!waits_for_lock) busy_bytes_ += footprint;
    if (--free_threads_ == 0) Spawn();
  }

  if (suspect) {
    LogError("failing FUSE operation {}, during which {} daemons have died",
             request.header().opcode, kMaxAttemptsAtRequest);
  }
  device_.Send(request, suspect ? Reply::Errno(EIO) : handler_(request));

  std::unique_lock lock(mutex_);
  self.unique = 0;
  ++free_threads_;
  if (!waits_for_lock) busy_bytes_ -= footprint;
  has_room_.notify_all();
  const bool quiet = busy_bytes_ == 0 && !stopping_;
  if (resident_bytes_ > memory_bytes_) {
    resident_bytes_ -= std::exchange(self.resident_bytes, 0);
    lock.unlock();
    self.desk.Tidy();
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
      serving->desk.progress().interrupted = 1;
      return;
    }
  }
  // Either it has been answered, or its thread has yet to note it and the kernel will ask again.
  device_.Send(request, Reply::Errno(EAGAIN));
}

}  // namespace pcache::fuse
