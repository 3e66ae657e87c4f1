// The stat family.

#include <fcntl.h>
#include <sys/stat.h>

#include "preload/calls/interpose.h"
#include "preload/serve.h"

namespace pcache::preload {
namespace {

using Stat = struct stat;
using Statx = struct statx;

// Programs built before glibc 2.33 say which layout they want. These are all the kernel's.
constexpr unsigned kLastLayout = 1;

int Describe(int at, const char* path, int flags, Stat* out, auto next, auto... arguments) {
  if (ServeStat(at, path, flags, out)) return 0;
  const int result = next(arguments...);
  if (result == 0) CorrectStat(at, path, *out);
  return result;
}

int DescribeAs(int layout, int at, const char* path, int flags, Stat* out, auto next,
               auto... arguments) {
  if (static_cast<unsigned>(layout) > kLastLayout) return next(layout, arguments...);
  return Describe(at, path, flags, out, next, layout, arguments...);
}

int DescribeFully(auto next, int at, const char* path, int flags, unsigned mask, Statx* out) {
  if (ServeStat(at, path, flags, mask, out)) return 0;
  const int result = next(at, path, flags, mask, out);
  if (result == 0) CorrectStat(at, path, *out);
  return result;
}

}  // namespace

PCACHE_INTERPOSE_BOTH(stat, stat64, int, (const char* path, Stat* out),
                      Describe(AT_FDCWD, path, 0, out, next, path, out))
PCACHE_INTERPOSE_BOTH(lstat, lstat64, int, (const char* path, Stat* out),
                      Describe(AT_FDCWD, path, 0, out, next, path, out))
PCACHE_INTERPOSE_BOTH(fstat, fstat64, int, (int fd, Stat* out),
                      Describe(fd, nullptr, 0, out, next, fd, out))
PCACHE_INTERPOSE_BOTH(fstatat, fstatat64, int, (int at, const char* path, Stat* out, int flags),
                      Describe(at, path, flags, out, next, at, path, out, flags))
PCACHE_INTERPOSE(statx, int, (int at, const char* path, int flags, unsigned mask, Statx* out),
                 DescribeFully(next, at, path, flags, mask, out))

PCACHE_INTERPOSE_BOTH(__xstat, __xstat64, int, (int layout, const char* path, Stat* out),
                      DescribeAs(layout, AT_FDCWD, path, 0, out, next, path, out))
PCACHE_INTERPOSE_BOTH(__lxstat, __lxstat64, int, (int layout, const char* path, Stat* out),
                      DescribeAs(layout, AT_FDCWD, path, 0, out, next, path, out))
PCACHE_INTERPOSE_BOTH(__fxstat, __fxstat64, int, (int layout, int fd, Stat* out),
                      DescribeAs(layout, fd, nullptr, 0, out, next, fd, out))
PCACHE_INTERPOSE_BOTH(__fxstatat, __fxstatat64, int,
                      (int layout, int at, const char* path, Stat* out, int flags),
                      DescribeAs(layout, at, path, flags, out, next, at, path, out, flags))

}  // namespace pcache::preload
