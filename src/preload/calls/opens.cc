// The calls that open files, or that say where relative paths start.

#include <dirent.h>
#include <fcntl.h>

#include <cerrno>
#include <cstdio>
#include <cstring>
#include <tuple>

#include "preload/calls/interpose.h"
#include "preload/kernel.h"
#include "preload/serve.h"

namespace pcache::preload {
namespace {

int Open(int directory, const char* path, int flags, auto next, auto... arguments) {
  const int fd = ServeOpen(directory, path, flags);
  return fd >= 0 ? fd : next(arguments...);
}

int ServeStream(const char* path, const char* mode) {
  const bool plain = mode[0] == 'r' && mode[1 + std::strspn(mode + 1, "bemt")] == '\0';
  if (!plain) return -1;
  return ServeOpen(AT_FDCWD, path, std::strchr(mode, 'e') != nullptr ? O_CLOEXEC : 0);
}

FILE* OpenStream(auto next, const char* path, const char* mode) {
  if (Descriptor served(ServeStream(path, mode)); served) {
    if (FILE* stream = fdopen(served.get(), mode)) {
      std::ignore = served.Release();
      return stream;
    }
  }
  return next(path, mode);
}

FILE* ReopenStream(auto next, const char* path, const char* mode, FILE* stream) {
  // If the stream's descriptor has been closed, the served one may have taken its number.
  if (const Descriptor served(ServeStream(path, mode)); served && served.get() != fileno(stream)) {
    return next(ProcPathOf(served.get()).c_str(), mode, stream);
  }
  return next(path, mode, stream);
}

FILE* AdoptStream(auto next, int fd, const char* mode) {
  const bool writes = mode[0] != 'r' || std::strchr(mode, '+') != nullptr;
  if (!writes || !DeviceIfServed(fd)) return next(fd, mode);
  errno = EINVAL;
  return nullptr;
}

int Entered(int result) {
  if (result == 0) NoticeChangeOfDirectory();
  return result;
}

[[gnu::constructor]] void NoticeFirstDirectory() { NoticeChangeOfDirectory(); }

}  // namespace

PCACHE_INTERPOSE_BOTH(open, open64, int, (const char* path, int flags, mode_t mode),
                      Open(AT_FDCWD, path, flags, next, path, flags, mode))
PCACHE_INTERPOSE_BOTH(openat, openat64, int, (int at, const char* path, int flags, mode_t mode),
                      Open(at, path, flags, next, at, path, flags, mode))
// What _FORTIFY_SOURCE makes of those.
PCACHE_INTERPOSE_BOTH(__open_2, __open64_2, int, (const char* path, int flags),
                      Open(AT_FDCWD, path, flags, next, path, flags))
PCACHE_INTERPOSE_BOTH(__openat_2, __openat64_2, int, (int at, const char* path, int flags),
                      Open(at, path, flags, next, at, path, flags))

PCACHE_INTERPOSE_BOTH(fopen, fopen64, FILE*, (const char* path, const char* mode),
                      OpenStream(next, path, mode))
PCACHE_INTERPOSE_BOTH(freopen, freopen64, FILE*, (const char* path, const char* mode, FILE* stream),
                      ReopenStream(next, path, mode, stream))
PCACHE_INTERPOSE(fdopen, FILE*, (int fd, const char* mode), AdoptStream(next, fd, mode))

PCACHE_INTERPOSE(opendir, DIR*, (const char* path), (NoticeDirectory(path), next(path)))
PCACHE_INTERPOSE(chdir, int, (const char* path), Entered(next(path)))
PCACHE_INTERPOSE(fchdir, int, (int fd), Entered(next(fd)))

}  // namespace pcache::preload
