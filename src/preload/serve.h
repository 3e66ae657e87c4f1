#pragma once

#include <sys/stat.h>

#include <optional>

// What the interposed functions ask of the library. Wherever it declines, they make the call that
// the program made. Nothing here changes errno, throws, calls malloc or waits for another thread.
namespace pcache::preload {

// A descriptor, or -1 to decline.
[[nodiscard]] int ServeOpen(int directory, const char* path, int flags) noexcept;
// The arguments are those of fstatat and statx.
[[nodiscard]] bool ServeStat(int directory, const char* path, int flags,
                             struct stat* status) noexcept;
[[nodiscard]] bool ServeStat(int directory, const char* path, int flags, unsigned mask,
                             struct statx* status) noexcept;

// If the kernel has just described a served descriptor, by number or through /proc, describes its
// file instead. A null or empty path means `directory` itself.
void CorrectStat(int directory, const char* path, struct stat& status) noexcept;
void CorrectStat(int directory, const char* path, struct statx& status) noexcept;

// The device of a served descriptor's mount; nothing for any other descriptor.
[[nodiscard]] std::optional<dev_t> DeviceIfServed(int fd) noexcept;
// Opens a served descriptor's file through the mount, for the caller to close. -1 for any other
// descriptor, or if the file is gone.
[[nodiscard]] int OpenOnMount(int fd) noexcept;

// These let paths that are relative to a dataset's directory be served.
void NoticeDirectory(const char* path) noexcept;
void NoticeChangeOfDirectory() noexcept;

}  // namespace pcache::preload
