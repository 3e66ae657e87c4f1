// The linker sends these calls here from all of the library's code (--wrap, in CMakeLists.txt), and
// from none of the program's. So no lower layer has to know that it may be forked, nor can forget.

#include <cxxabi.h>
#include <netdb.h>
#include <sys/mman.h>
#include <sys/socket.h>

#include <cstring>

#include "base/fork_barrier.h"
#include "capi/descriptors.h"

using pcache::ForkBarrier;

// NOLINTBEGIN(bugprone-reserved-identifier,readability-identifier-naming): the linker's names.
extern "C" {

int __real_socket(int domain, int type, int protocol);
ssize_t __real_recvmsg(int socket, msghdr* message, int flags);
int __real_close(int descriptor);
void* __real_mmap(void* address, size_t length, int protection, int flags, int fd, off_t offset);
int __real_getaddrinfo(const char* host, const char* port, const addrinfo* hints, addrinfo** found);
int __real___cxa_guard_acquire(abi::__guard* guard);
void __real___cxa_guard_release(abi::__guard* guard);
void __real___cxa_guard_abort(abi::__guard* guard);

int __wrap_socket(int domain, int type, int protocol) {
  const ForkBarrier barrier;
  const int descriptor = __real_socket(domain, type, protocol);
  if (descriptor >= 0) pcache::capi::NoteOpened(descriptor);
  return descriptor;
}

// Our sockets never block.
ssize_t __wrap_recvmsg(int socket, msghdr* message, int flags) {
  if (message->msg_controllen == 0) return __real_recvmsg(socket, message, flags);
  const ForkBarrier barrier;
  const ssize_t received = __real_recvmsg(socket, message, flags);
  const cmsghdr* control = received > 0 ? CMSG_FIRSTHDR(message) : nullptr;
  if (control == nullptr || control->cmsg_type != SCM_RIGHTS) return received;
  for (size_t at = 0; CMSG_LEN(at + sizeof(int)) <= control->cmsg_len; at += sizeof(int)) {
    int descriptor = -1;
    std::memcpy(&descriptor, CMSG_DATA(control) + at, sizeof(int));
    pcache::capi::NoteOpened(descriptor);
  }
  return received;
}

int __wrap_close(int descriptor) {
  const ForkBarrier barrier;
  pcache::capi::NoteClosing(descriptor);
  return __real_close(descriptor);
}

// A mapping holds a lent file just as a descriptor does.
void* __wrap_mmap(void* address, size_t length, int protection, int flags, int fd, off_t offset) {
  const ForkBarrier barrier;
  void* mapped = __real_mmap(address, length, protection, flags, fd, offset);
  if (mapped != MAP_FAILED) madvise(mapped, length, MADV_DONTFORK);
  return mapped;
}

// The resolver has locks of its own.
int __wrap_getaddrinfo(const char* host, const char* port, const addrinfo* hints,
                       addrinfo** found) {
  const ForkBarrier barrier;
  return __real_getaddrinfo(host, port, hints, found);
}

// A child would wait for ever on a function-local static that another thread was initialising.
int __wrap___cxa_guard_acquire(abi::__guard* guard) {
  ForkBarrier::Raise();
  const int ours_to_initialise = __real___cxa_guard_acquire(guard);
  if (ours_to_initialise == 0) ForkBarrier::Lower();
  return ours_to_initialise;
}

void __wrap___cxa_guard_release(abi::__guard* guard) {
  __real___cxa_guard_release(guard);
  ForkBarrier::Lower();
}

void __wrap___cxa_guard_abort(abi::__guard* guard) {
  __real___cxa_guard_abort(guard);
  ForkBarrier::Lower();
}

}  // extern "C"
// NOLINTEND(bugprone-reserved-identifier,readability-identifier-naming)
