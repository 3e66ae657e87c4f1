/* Usage: probe served|plain VERSION_DIRECTORY SCRATCH_FILE FILE_ON_THE_MOUNT
 *
 * Makes every call that libpcache-preload.so interposes, and prints the outcomes, which must be the
 * same with and without it. With "served" it also fails wherever a memfd was due and did not come.
 * test_preload.py makes the dataset. */
#define _GNU_SOURCE
#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <linux/fs.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/sendfile.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <sys/time.h>
#include <sys/uio.h>
#include <sys/vfs.h>
#include <sys/wait.h>
#include <sys/xattr.h>
#include <unistd.h>

/* As a program built before glibc 2.33 imports them. */
#if defined(__x86_64__)
#define OLD(name, release) __asm__(".symver " #name "," #name "@GLIBC_" release)
#define LAYOUT 1
#else
#define OLD(name, release) __asm__(".symver " #name "," #name "@GLIBC_2.17")
#define LAYOUT 0
#endif
#define OLD_STAT(name, release, ...) \
  int name(int, __VA_ARGS__);        \
  int name##64(int, __VA_ARGS__);    \
  OLD(name, release);                \
  OLD(name##64, release)
OLD_STAT(__xstat, "2.2.5", const char*, void*);
OLD_STAT(__lxstat, "2.2.5", const char*, void*);
OLD_STAT(__fxstat, "2.2.5", int, void*);
OLD_STAT(__fxstatat, "2.4", int, const char*, void*, int);

int __open_2(const char*, int), __open64_2(const char*, int);
int __openat_2(int, const char*, int), __openat64_2(int, const char*, int);

static char **arguments, file[4096];
static int served;

#define REQUIRE(condition)                                    \
  do {                                                        \
    if (!(condition)) {                                       \
      dprintf(2, "line %d: %s (%m)\n", __LINE__, #condition); \
      _exit(1);                                               \
    }                                                         \
  } while (0)

/* A call that succeeds must leave errno alone. */
#define SHOW(call) (errno = EDOM, show(#call, (long)(call)))
#define SHOW_STAT(call) show_stat((memset(&st, 0x55, sizeof(st)), SHOW(call)), &st)
#define SHOW_FILE(call) show_file(require_served(SHOW(call)))

static long show(const char* call, long result) {
  printf("%s = %ld, %s\n", call, result, strerrorname_np(errno));
  return result;
}

static unsigned long checksum(const void* bytes, size_t size) {
  unsigned long sum = size;
  for (size_t i = 0; i < size; ++i) sum = sum * 31 + ((const unsigned char*)bytes)[i];
  return sum;
}

/* Of the next 2000 bytes. Safe in a signal handler. */
static unsigned long checksum_next(int fd) {
  char bytes[2000];
  ssize_t size = read(fd, bytes, sizeof(bytes));
  return size < 0 ? 0 : checksum(bytes, size);
}

static int is_memfd(int fd) { return fcntl(fd, F_GET_SEALS) > 0; }

static int require_served(int fd) {
  REQUIRE(fd >= 0 && is_memfd(fd) == served);
  return fd;
}

static void show_stat(long result, const struct stat* st) {
  if (result != 0) return;
  printf("  inode %lx, mode %o, %ld bytes, all of it %lx\n", st->st_ino, st->st_mode, st->st_size,
         checksum(st, sizeof(*st)));
}

static void show_statx(int at, const char* path, int flags, unsigned mask) {
  struct statx sx;
  if (SHOW(statx(at, path, flags, mask, &sx)) != 0) return;
  printf("  %x %llx %o %u %u %u %llu %llu %u %u:%u %lld %lld %lld.%u %llx\n",
         sx.stx_mask & (mask | STATX_BASIC_STATS), sx.stx_ino, sx.stx_mode, sx.stx_nlink,
         sx.stx_uid, sx.stx_gid, sx.stx_size, sx.stx_blocks, sx.stx_blksize, sx.stx_dev_major,
         sx.stx_dev_minor, sx.stx_atime.tv_sec, sx.stx_ctime.tv_sec, sx.stx_mtime.tv_sec,
         sx.stx_mtime.tv_nsec, sx.stx_attributes);
}

/* Closes it. */
static void show_file(int fd) {
  if (fd < 0) return;
  struct stat st;
  SHOW_STAT(fstat(fd, &st));
  printf("  flags %o, %d; bytes %lx\n", fcntl(fd, F_GETFL) & ~O_NOFOLLOW, fcntl(fd, F_GETFD),
         checksum_next(fd));
  close(fd);
}

static void show_stream(FILE* stream) {
  REQUIRE(stream != NULL);
  char bytes[100];
  REQUIRE(fseek(stream, 5000, SEEK_SET) == 0 && fread(bytes, 1, 100, stream) == 100);
  printf("stream %d, %d: %lx\n", require_served(fileno(stream)), fcntl(fileno(stream), F_GETFD),
         checksum(bytes, 100));
  SHOW(fputc('x', stream));
}

static int open_served(void) { return require_served(open(file, O_RDONLY)); }

static void wait_for(pid_t child) {
  int status;
  REQUIRE(TEMP_FAILURE_RETRY(waitpid(child, &status, 0)) == child && status == 0);
}

static void opens(int top) {
  SHOW_FILE(open(file, O_RDONLY));
  SHOW_FILE(open64(file, O_RDONLY | O_CLOEXEC));
  SHOW_FILE(open(file, O_RDONLY | O_NOCTTY | O_NONBLOCK | O_NOFOLLOW));
  SHOW_FILE(openat(top, "a/file", O_RDONLY));
  SHOW_FILE(openat64(-1, file, O_RDONLY));
  SHOW_FILE(__open_2(file, O_RDONLY));
  SHOW_FILE(__open64_2(file, O_RDONLY));
  SHOW_FILE(__openat_2(top, "./a//file", O_RDONLY));
  SHOW_FILE(__openat64_2(top, "empty", O_RDONLY));
  const int flags[] = {O_WRONLY,         O_RDWR,      O_TRUNC, O_CREAT,  O_APPEND,
                       O_CREAT | O_EXCL, O_DIRECTORY, O_PATH,  O_NOATIME};
  for (size_t i = 0; i < sizeof(flags) / sizeof(*flags); ++i) {
    show_file(SHOW(open(file, flags[i], 0644)));
  }
  const char* volatile none = NULL;
  SHOW(open(none, O_RDONLY));
  SHOW(openat(-1, "a/file", O_RDONLY));
  const int fd = open_served();
  SHOW(openat(fd, "a/file", O_RDONLY));
  close(fd);
}

static void paths(int top) {
  const char* names[] = {"",
                         ".",
                         "a",
                         "a/",
                         "a/file/",
                         "a/file/.",
                         "a/file/x",
                         "a/file/../file",
                         "a/../a/file",
                         "missing",
                         "missing/../a/file",
                         "link",
                         "folder-link/file",
                         "dangling",
                         "large",
                         "../v1/a/file",
                         "../v9/a/file",
                         "../../.packs"};
  for (size_t i = 0; i < sizeof(names) / sizeof(*names); ++i) {
    char path[4096];
    struct stat st;
    snprintf(path, sizeof(path), "%s/%s", arguments[2], names[i]);
    printf("'%s'\n", names[i]);
    show_file(SHOW(open(path, O_RDONLY)));
    show_file(SHOW(openat(top, names[i], O_RDONLY | O_NOFOLLOW)));
    SHOW_STAT(stat(path, &st));
    SHOW_STAT(lstat(path, &st));
    SHOW_STAT(fstatat(top, names[i], &st, 0));
  }
}

static void directories(int top) {
  DIR* listing = opendir(arguments[2]);
  SHOW_FILE(openat(dirfd(listing), "b/file", O_RDONLY));
  closedir(listing);
  REQUIRE(fchdir(top) == 0);
  SHOW_FILE(open("a/file", O_RDONLY));
  REQUIRE(chdir("b") == 0);
  SHOW_FILE(open("file", O_RDONLY));
  const pid_t child = vfork();
  if (child == 0) _exit(chdir("../a") != 0 || is_memfd(open("file", O_RDONLY)) != served);
  wait_for(child);
  SHOW_FILE(open("file", O_RDONLY));
  REQUIRE(chdir("/") == 0);
  SHOW(open("a/file", O_RDONLY));
  SHOW_FILE(open(file + 1, O_RDONLY));
}

static void stats(int top) {
  struct stat st;
  const int fd = open_served();
  close(require_served(openat(top, "b/file", O_RDONLY))); /* So that `fd` is not the latest. */
  SHOW_STAT(stat(file, &st));
  SHOW_STAT(stat64(file, (void*)&st));
  SHOW_STAT(lstat(file, &st));
  SHOW_STAT(lstat64(file, (void*)&st));
  SHOW_STAT(fstat(fd, &st));
  SHOW_STAT(fstat64(fd, (void*)&st));
  SHOW_STAT(fstatat(top, "a/file", &st, AT_SYMLINK_NOFOLLOW));
  SHOW_STAT(fstatat64(fd, "", (void*)&st, AT_EMPTY_PATH));
  SHOW_STAT(fstatat(top, "a/file", &st, 1));
  SHOW_STAT(__xstat(LAYOUT, file, &st));
  SHOW_STAT(__xstat64(LAYOUT, file, &st));
  SHOW_STAT(__xstat(9, file, &st));
  SHOW_STAT(__lxstat(LAYOUT, file, &st));
  SHOW_STAT(__lxstat64(LAYOUT, arguments[2], &st));
  SHOW_STAT(__fxstat(LAYOUT, fd, &st));
  SHOW_STAT(__fxstat64(LAYOUT, fd, &st));
  SHOW_STAT(__fxstatat(LAYOUT, top, "a/file", &st, 0));
  SHOW_STAT(__fxstatat64(LAYOUT, top, "a", &st, 0));
  char by_number[32];
  snprintf(by_number, sizeof(by_number), "/dev/fd/%d", fd);
  SHOW_STAT(stat(by_number, &st));
  SHOW_FILE(open(by_number, O_RDONLY));
  show_statx(AT_FDCWD, file, 0, STATX_BASIC_STATS | STATX_BTIME);
  show_statx(top, "a/file", AT_STATX_DONT_SYNC, STATX_SIZE);
  show_statx(top, "a/file", AT_STATX_SYNC_TYPE, STATX_SIZE);
  show_statx(top, "a/file", 0, STATX_MNT_ID);
  show_statx(fd, "", AT_EMPTY_PATH, STATX_BASIC_STATS | STATX_BTIME);
  show_statx(0, NULL, 0, STATX_BASIC_STATS);
  struct statfs fs;
  struct statvfs vfs;
  SHOW(fstatfs(fd, &fs) ?: fs.f_type);
  SHOW(fstatfs64(fd, (void*)&fs) ?: fs.f_type);
  SHOW(fstatvfs(fd, &vfs) ?: (long)vfs.f_flag);
  SHOW(fstatvfs64(fd, (void*)&vfs) ?: (long)vfs.f_flag);
  close(fd);

  const int own = memfd_create("the program's own", 0);
  SHOW(fstat(own, &st) ?: (long)st.st_nlink);
  SHOW(write(own, "", 0));
  SHOW(fcntl(own, F_GETFL));
  close(own);
}

static void streams(void) {
  FILE* stream = fopen(file, "rb");
  show_stream(stream);
  show_stream(freopen(file, "re", stream));
  show_stream(freopen64(file, "r", stream));
  show_stream(freopen(NULL, "r", stream));
  fclose(stream);
  show_stream(stream = fopen64(file, "rme"));
  fclose(stream);
  show_stream(freopen(file, "r", stdin));
  SHOW(fopen(file, "r+"));
  SHOW(fopen(file, "w"));
  const int fd = open_served();
  SHOW(fdopen(fd, "r+"));
  show_stream(stream = fdopen(fd, "r"));
  fclose(stream);
}

static void writes(void) {
  const int fd = open_served(), other = open(arguments[0], O_RDONLY);
  const struct iovec part = {"x", 1};
  int ends[2];
  REQUIRE(pipe(ends) == 0 && write(ends[1], "x", 1) == 1);
  SHOW(write(fd, "x", 1));
  SHOW(write(fd, "", 0));
  SHOW(pwrite(fd, "x", 1, 0));
  SHOW(pwrite64(fd, "x", 1, 1 << 20));
  SHOW(writev(fd, &part, 1));
  SHOW(pwritev(fd, &part, 1, 0));
  SHOW(pwritev64(fd, &part, 1, 0));
  SHOW(pwritev2(fd, &part, 1, 0, 0));
  SHOW(pwritev64v2(fd, &part, 1, 0, 0));
  SHOW(sendfile(fd, other, NULL, 1));
  SHOW(sendfile64(fd, other, NULL, 1));
  SHOW(splice(ends[0], NULL, fd, NULL, 1, 0));
  SHOW(copy_file_range(other, NULL, fd, NULL, 1, 0));
  SHOW(ftruncate(fd, 0));
  SHOW(ftruncate64(fd, lseek(fd, 0, SEEK_END)));
  SHOW(fallocate(fd, 0, 0, 1));
  SHOW(fallocate64(fd, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, 0, 4096));
  SHOW(posix_fallocate(fd, 0, 1));
  SHOW(posix_fallocate64(fd, 0, 1));
  SHOW(fchmod(fd, 0600));
  SHOW(fchown(fd, 1, 1));
  SHOW(futimens(fd, NULL));
  SHOW(futimes(fd, NULL));
  char value[64];
  SHOW(fsetxattr(fd, "user.x", "1", 1, 0));
  SHOW(fremovexattr(fd, "user.x"));
  SHOW(fgetxattr(fd, "user.x", value, sizeof(value)));
  SHOW(fgetxattr(fd, "system.posix_acl_access", value, sizeof(value)));
  SHOW(flistxattr(fd, value, sizeof(value)));
  SHOW(fcntl64(fd, F_GETFL));
  SHOW(isatty(fd));
  lseek(fd, 0, SEEK_SET);
  SHOW_FILE(fd);
  close(other), close(ends[0]), close(ends[1]);
}

static void mappings(void) {
  const int fd = open_served();
  char* shared = mmap(NULL, 8192, PROT_READ, MAP_SHARED, fd, 0);
  char* copied = mmap64(NULL, 4096, PROT_READ | PROT_WRITE, MAP_PRIVATE, fd, 4096);
  SHOW(mmap(NULL, 4096, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0));
  SHOW(mmap64(NULL, 4096, PROT_WRITE, MAP_SHARED, fd, 0));
  close(fd);
  SHOW(mprotect(shared, 4096, PROT_READ | PROT_WRITE));
  ++copied[0];
  SHOW(checksum(shared, 8192));
  SHOW(checksum(copied, 4096));
}

static void copies(const char* target) {
  const int fd = open_served(), out = open(target, O_RDWR | O_CREAT | O_TRUNC, 0644);
  off_t from = 3000;
  REQUIRE(SHOW(out >= 0) && ioctl(out, FICLONE, fd) == -1);
  SHOW(sendfile(out, fd, NULL, 500));
  SHOW(copy_file_range(fd, NULL, out, NULL, 500, 0));
  SHOW(copy_file_range(fd, &from, out, NULL, 500, 0));
  SHOW(from);
  SHOW(lseek(fd, 0, SEEK_CUR));
  lseek(out, 0, SEEK_SET);
  SHOW(checksum_next(out));
  close(fd), close(out);
}

static void locks(void) {
  int first = open_served(), second = require_served(open(file, O_RDONLY | O_CLOEXEC));
  lseek(second, 123, SEEK_SET);
  SHOW(flock(first, LOCK_EX));
  SHOW(flock(second, LOCK_SH | LOCK_NB));
  SHOW(flock(first, LOCK_UN));
  SHOW(flock(second, LOCK_SH | LOCK_NB));
  show_file(first), show_file(second);

  first = open_served(), second = open_served();
  SHOW(fcntl(first, F_SETLK, &(struct flock){.l_type = F_WRLCK}));
  SHOW(fcntl(first, F_OFD_SETLK, &(struct flock){.l_type = F_RDLCK}));
  struct flock lock = {.l_type = F_WRLCK};
  SHOW(fcntl(second, F_OFD_GETLK, &lock) ?: lock.l_type);
  close(first), close(second);
  SHOW(lockf(first = open_served(), F_TLOCK, 0));
  SHOW(lockf64(second = open_served(), F_TLOCK, 0));
  close(first), close(second);
}

static void descriptors(void) {
  const int fd = open_served();
  SHOW_FILE(dup(fd));
  SHOW_FILE(dup3(fd, 50, O_CLOEXEC));
  SHOW_FILE(fcntl(fd, F_DUPFD, 60));
  pid_t child = fork();
  if (child == 0) {
    SHOW_FILE(fd);
    SHOW_FILE(open(file, O_RDONLY));
    _exit(0);
  }
  wait_for(child);
  require_served(open(file, O_RDONLY | O_CLOEXEC));
  if ((child = vfork()) == 0) {
    dup2(fd, 0);
    execl("/proc/self/exe", arguments[0], arguments[1], NULL);
    _exit(1);
  }
  wait_for(child);
  SHOW(lseek(fd, 0, SEEK_CUR));

  /* The library has no descriptor to lose, and takes the lowest number, even the last one. */
  closefrom(3), close(0);
  SHOW_FILE(open(file, O_RDONLY));
  if ((child = fork()) == 0) {
    setrlimit(RLIMIT_NOFILE, &(struct rlimit){1, 1});
    require_served(SHOW(open(file, O_RDONLY)));
    SHOW(open(file, O_RDONLY));
    close(0);
    setrlimit(RLIMIT_FSIZE, &(struct rlimit){0, 0});
    show_file(SHOW(open(file, O_RDONLY)));
    _exit(0);
  }
  wait_for(child);
}

static void inherited(void) {
  SHOW(write(0, "x", 1));
  SHOW_FILE(0);
  for (int fd = 3; fd < 8; ++fd) SHOW(fcntl(fd, F_GETFD));
}

static char rivals[2][4096];
static struct stat rival_stats[2];
static unsigned long rival_sums[2];
static volatile sig_atomic_t signals_taken;

static void check_rival(int which) {
  struct stat st;
  const int fd = require_served(open(rivals[which], O_RDONLY));
  REQUIRE(fstat(fd, &st) == 0 && memcmp(&st, &rival_stats[which], sizeof(st)) == 0);
  REQUIRE(checksum_next(fd) == rival_sums[which] && close(fd) == 0);
}

static void on_alarm(int number) {
  (void)number;
  const int interrupted_errno = errno;
  check_rival(1);
  ++signals_taken;
  errno = interrupted_errno;
}

static void* compete(void* unused) {
  for (int round = 0; round < 300; ++round) {
    check_rival(round % 2);
    free(malloc(100000));
    if (round % 100 != 0) continue;
    const pid_t child = _Fork();
    if (child == 0) check_rival(0), _exit(0);
    wait_for(child);
  }
  return unused;
}

static void* wait_in_write(void* fd) {
  for (;;) REQUIRE(write((long)fd, file, sizeof(file)) > 0);
}

static void races(void) {
  for (int which = 0; which < 2; ++which) {
    snprintf(rivals[which], sizeof(*rivals), "%s/%c/file", arguments[2], 'a' + which);
    const int fd = open(rivals[which], O_RDONLY);
    REQUIRE(stat(rivals[which], &rival_stats[which]) == 0);
    rival_sums[which] = checksum_next(fd);
    close(fd);
  }
  pthread_t threads[4];
  for (int i = 0; i < 4; ++i) REQUIRE(pthread_create(&threads[i], NULL, compete, NULL) == 0);
  for (int i = 0; i < 4; ++i) pthread_join(threads[i], NULL);

  /* The timer is set afresh, so that a slow handler cannot starve the loop. */
  sigaction(SIGALRM, &(struct sigaction){.sa_handler = on_alarm, .sa_flags = SA_RESTART}, NULL);
  for (int round = 0; round < 300; ++round) {
    setitimer(ITIMER_REAL, &(struct itimerval){.it_value.tv_usec = 1 + round % 100}, NULL);
    while (signals_taken == round) check_rival(0), free(malloc(100000));
  }

  int ends[2];
  void* outcome;
  REQUIRE(pipe(ends) == 0);
  REQUIRE(pthread_create(threads, NULL, wait_in_write, (void*)(long)ends[1]) == 0);
  REQUIRE(pthread_cancel(*threads) == 0 && pthread_join(*threads, &outcome) == 0);
  SHOW(outcome == PTHREAD_CANCELED);
  close(ends[0]), close(ends[1]);
}

int main(int count, char** words) {
  arguments = words;
  served = strcmp(words[1], "served") == 0;
  setvbuf(stdout, NULL, _IOLBF, 0);
  if (count == 2) return inherited(), 0;

  snprintf(file, sizeof(file), "%s/a/file", words[2]);
  const int top = open(words[2], O_RDONLY | O_DIRECTORY);
  opens(top);
  paths(top);
  directories(top);
  stats(top);
  streams();
  writes();
  mappings();
  copies(words[3]);
  copies(words[4]);
  locks();
  races();
  descriptors();
  puts("done");
  return 0;
}
