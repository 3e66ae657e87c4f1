// The calls that would tell a served descriptor from the mount's. They are rare, so the mount is
// left to answer them.
//
// A memfd is open for writing, and only its seals refuse. Reopening it read-only through /proc
// would spare us half of this file, but would make every open a quarter slower.

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/uio.h>

#include <cerrno>

#include "preload/calls/interpose.h"
#include "preload/kernel.h"
#include "preload/serve.h"

namespace pcache::preload {
namespace {

// The kernel's O_LARGEFILE; the C library's is 0.
#if defined(__aarch64__)
constexpr int kLargeFileFlag = 0400000;
#else
constexpr int kLargeFileFlag = 0100000;
#endif

auto AskMount(auto next, int fd, auto... arguments) {
  const Descriptor original(OpenOnMount(fd));
  return next(original ? original.get() : fd, arguments...);
}

// Takes the result of a write to `fd`. Nearly all of them cost nothing more.
ssize_t Wrote(int fd, ssize_t result) {
  const bool suspect = result == 0 || (result < 0 && (errno == EPERM || errno == EXDEV));
  if (!suspect || !DeviceIfServed(fd)) return result;
  errno = EBADF;
  return -1;
}

void* Mapped(int fd, void* result) {
  if (result == MAP_FAILED && errno == EPERM && DeviceIfServed(fd)) errno = EACCES;
  return result;
}

// A program that sees one device on both sides need not expect EXDEV.
ssize_t CopyRange(auto next, int in, off_t* from, int out, off_t* to, size_t size, unsigned flags) {
  const int program_errno = errno;
  const ssize_t result = Wrote(out, next(in, from, out, to, size, flags));
  if (result >= 0 || errno != EXDEV) return result;
  const std::optional<dev_t> device = DeviceIfServed(in);
  const std::optional<struct stat> target = device ? StatAt(out, "") : std::nullopt;
  if (!target || target->st_dev != device) return result;

  errno = program_errno;
  off_t position = lseek(in, 0, SEEK_CUR);
  const ssize_t copied =
      AskMount(next, in, from != nullptr ? from : &position, out, to, size, flags);
  if (copied > 0 && from == nullptr) lseek(in, position, SEEK_SET);
  return copied;
}

// A mount keeps no record of the locks on a dataset, so they need not outlive the call.
int Control(auto next, int fd, int command, long argument) {
  for (const int locks : {F_GETLK, F_SETLK, F_SETLKW, F_OFD_GETLK, F_OFD_SETLK, F_OFD_SETLKW}) {
    if (command == locks) return AskMount(next, fd, command, argument);
  }
  const int result = next(fd, command, argument);
  // Sockets, whose flags are asked for most, lack the second.
  const bool suspect = command == F_GETFL && result >= 0 && (result & O_ACCMODE) == O_RDWR &&
                       (result & kLargeFileFlag) != 0;
  return suspect && DeviceIfServed(fd) ? result & ~O_ACCMODE : result;
}

}  // namespace

PCACHE_INTERPOSE(write, ssize_t, (int fd, const void* data, size_t size),
                 Wrote(fd, next(fd, data, size)))
PCACHE_INTERPOSE_BOTH(pwrite, pwrite64, ssize_t, (int fd, const void* data, size_t size, off_t at),
                      Wrote(fd, next(fd, data, size, at)))
PCACHE_INTERPOSE(writev, ssize_t, (int fd, const iovec* parts, int count),
                 Wrote(fd, next(fd, parts, count)))
PCACHE_INTERPOSE_BOTH(pwritev, pwritev64, ssize_t,
                      (int fd, const iovec* parts, int count, off_t at),
                      Wrote(fd, next(fd, parts, count, at)))
PCACHE_INTERPOSE_BOTH(pwritev2, pwritev64v2, ssize_t,
                      (int fd, const iovec* parts, int count, off_t at, int flags),
                      Wrote(fd, next(fd, parts, count, at, flags)))
PCACHE_INTERPOSE_BOTH(sendfile, sendfile64, ssize_t, (int out, int in, off_t* from, size_t size),
                      Wrote(out, next(out, in, from, size)))
PCACHE_INTERPOSE(splice, ssize_t,
                 (int in, off_t* from, int out, off_t* to, size_t size, unsigned flags),
                 size == 0 ? next(in, from, out, to, size, flags)
                           : Wrote(out, next(in, from, out, to, size, flags)))
PCACHE_INTERPOSE(copy_file_range, ssize_t,
                 (int in, off_t* from, int out, off_t* to, size_t size, unsigned flags),
                 CopyRange(next, in, from, out, to, size, flags))
PCACHE_INTERPOSE_BOTH(mmap, mmap64, void*,
                      (void* address, size_t size, int protection, int flags, int fd, off_t at),
                      Mapped(fd, next(address, size, protection, flags, fd, at)))

PCACHE_INTERPOSE_BOTH(ftruncate, ftruncate64, int, (int fd, off_t size), AskMount(next, fd, size))
PCACHE_INTERPOSE_BOTH(fallocate, fallocate64, int, (int fd, int mode, off_t at, off_t size),
                      AskMount(next, fd, mode, at, size))
PCACHE_INTERPOSE_BOTH(posix_fallocate, posix_fallocate64, int, (int fd, off_t at, off_t size),
                      AskMount(next, fd, at, size))
PCACHE_INTERPOSE(fchmod, int, (int fd, mode_t mode), AskMount(next, fd, mode))
PCACHE_INTERPOSE(fchown, int, (int fd, uid_t uid, gid_t gid), AskMount(next, fd, uid, gid))
PCACHE_INTERPOSE(futimens, int, (int fd, const timespec* times), AskMount(next, fd, times))
PCACHE_INTERPOSE(futimes, int, (int fd, const timeval* times), AskMount(next, fd, times))
PCACHE_INTERPOSE_BOTH(fstatfs, fstatfs64, int, (int fd, void* out), AskMount(next, fd, out))
PCACHE_INTERPOSE_BOTH(fstatvfs, fstatvfs64, int, (int fd, void* out), AskMount(next, fd, out))

PCACHE_INTERPOSE(fgetxattr, ssize_t, (int fd, const char* name, void* value, size_t size),
                 AskMount(next, fd, name, value, size))
PCACHE_INTERPOSE(flistxattr, ssize_t, (int fd, char* names, size_t size),
                 AskMount(next, fd, names, size))
PCACHE_INTERPOSE(fsetxattr, int,
                 (int fd, const char* name, const void* value, size_t size, int flags),
                 AskMount(next, fd, name, value, size, flags))
PCACHE_INTERPOSE(fremovexattr, int, (int fd, const char* name), AskMount(next, fd, name))

PCACHE_INTERPOSE(flock, int, (int fd, int operation), AskMount(next, fd, operation))
PCACHE_INTERPOSE_BOTH(lockf, lockf64, int, (int fd, int command, off_t size),
                      AskMount(next, fd, command, size))
PCACHE_INTERPOSE_BOTH(fcntl, fcntl64, int, (int fd, int command, long argument),
                      Control(next, fd, command, argument))

}  // namespace pcache::preload
