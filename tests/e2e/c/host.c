/* A program that has libpcache in it, and forks, takes signals and exits as it pleases.
 *
 * Usage: host SCENARIO PATH LOCAL_COPY [DATASET]
 * PATH has the bytes of LOCAL_COPY, and so has the first file of DATASET. It is silent unless it
 * finds something wrong. */
#define _GNU_SOURCE
#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <pcache/pcache.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#define EXPECT(condition) ((condition) ? (void)0 : fail(__LINE__, #condition))

enum { kForkRounds = 12, kChildrenAtOnce = 4, kChildSeconds = 120, kPiece = 20000 };

static const char* path;
static const char* reference;
static char* expected;
static size_t size;
static pcache_client* client;
static pcache_file* file;
static pcache_dataset* dataset;

static void fail(int line, const char* condition) {
  dprintf(STDERR_FILENO, "line %d: %s; last error: %s\n", line, condition, pcache_last_error());
  _exit(1);
}

static void check_file(pcache_file* which) {
  char buffers[3][kPiece];
  pcache_range ranges[3];
  for (size_t i = 0; i < 3; ++i) {
    ranges[i] = (pcache_range){i * (size - kPiece) / 2, buffers[i], kPiece, 0};
  }
  EXPECT(pcache_read_ranges(which, ranges, 3) == 0);
  for (size_t i = 0; i < 3; ++i) {
    EXPECT(ranges[i].count == kPiece && !memcmp(buffers[i], expected + ranges[i].offset, kPiece));
  }
}

static void check_dataset(void) {
  const uint64_t first = 0;
  void* buffer = malloc(size);
  EXPECT(pcache_dataset_read(dataset, &first, 1, &buffer) == 0 && !memcmp(buffer, expected, size));
  free(buffer);
}

static void check_inherited(void) {
  pcache_attributes attributes;
  check_file(file);
  if (dataset) check_dataset();
  EXPECT(pcache_stat(client, path, 1, &attributes) == 0 && attributes.size == size);
}

static void* keep_reading(void* unused) {
  for (;;) check_inherited();
  return unused;
}

/* Always somewhere in a handshake, or in starting or ending threads. */
static void* keep_connecting(void* unused) {
  for (;;) {
    pcache_client* own = NULL;
    pcache_file* opened = NULL;
    EXPECT(pcache_connect(NULL, &own) == 0 && pcache_open(own, path, O_RDONLY, 0, &opened) == 0);
    pcache_disconnect(own);
    check_file(opened);
    EXPECT(pcache_close(opened) == 0);
  }
  return unused;
}

static void start_busy_threads(void) {
  pthread_t thread;
  EXPECT(pthread_create(&thread, NULL, keep_reading, NULL) == 0);
  EXPECT(pthread_create(&thread, NULL, keep_connecting, NULL) == 0);
}

static int count_descriptors(const char* prefix) {
  int count = 0;
  DIR* all = opendir("/proc/self/fd");
  for (const struct dirent* entry; (entry = readdir(all));) {
    char target[4096] = {0};
    if (readlinkat(dirfd(all), entry->d_name, target, sizeof target - 1) < 0) continue;
    if (atoi(entry->d_name) <= STDERR_FILENO || strncmp(target, prefix, strlen(prefix))) continue;
    EXPECT(fcntl(atoi(entry->d_name), F_GETFD) == FD_CLOEXEC);
    ++count;
  }
  closedir(all);
  return count;
}

static void await_child(void) {
  int status = 0;
  EXPECT(wait(&status) > 0 && WIFEXITED(status) && WEXITSTATUS(status) == 0);
}

static void close_everything(void) {
  pcache_disconnect(client);
  EXPECT(pcache_close(file) == 0);
  pcache_dataset_close(dataset);
}

/* Each lives and ends in another way. */
static void be_child(int number) {
  alarm(kChildSeconds);
  EXPECT(count_descriptors("socket:") == 0);
  if (number != 0) check_inherited();
  if (number == 1) _exit(0);
  if (number == 2) {
    const pid_t grandchild = fork();
    check_inherited();
    if (grandchild != 0) await_child();
    exit(0);
  }
  close_everything();
  exit(0);
}

static void fork_under_load(void) {
  start_busy_threads();
  for (int round = 0; round < kForkRounds; ++round) {
    for (int number = 0; number < kChildrenAtOnce; ++number) {
      if (fork() == 0) be_child(number);
    }
    for (int number = 0; number < kChildrenAtOnce; ++number) await_child();
  }
  check_inherited();
}

/* Leaves "before after" in PATH.new. */
static void fork_while_writing(void) {
  char name[4096];
  pcache_file* written = NULL;
  snprintf(name, sizeof name, "%s.new", path);
  EXPECT(pcache_open(client, name, O_WRONLY | O_CREAT, 0644, &written) == 0);
  EXPECT(pcache_write(written, 0, "before ", 7) == 0);
  if (fork() == 0) {
    EXPECT(pcache_write(written, 0, "child", 5) == EBADF && pcache_flush(written) == EBADF);
    EXPECT(pcache_close(written) == 0);
    check_inherited();
    close_everything();
    exit(0);
  }
  await_child();
  EXPECT(pcache_write(written, 7, "after", 5) == 0 && pcache_close(written) == 0);
}

static int maps_a_file_in(const char* directory) {
  char line[4096];
  int found = 0;
  FILE* maps = fopen("/proc/self/maps", "r");
  while (fgets(line, sizeof line, maps)) found |= strstr(line, directory) != NULL;
  fclose(maps);
  return found;
}

/* CACHE is the directory of a worker that has all the data. */
static void fork_with_loans(void) {
  const char* cache = getenv("CACHE");
  for (int tries = 0; count_descriptors(cache) == 0 || (dataset && !maps_a_file_in(cache));
       ++tries) {
    EXPECT(tries < 600);
    usleep(50000);
    check_inherited();
  }
  if (fork() == 0) {
    EXPECT(count_descriptors(cache) == 0 && !maps_a_file_in(cache));
    exit(0);
  }
  await_child();
}

static unsigned long long signal_set(const char* thread, const char* format) {
  char text[512];
  unsigned long long set = 0;
  snprintf(text, sizeof text, "/proc/self/task/%s/status", thread);
  FILE* status = fopen(text, "r");
  while (fgets(text, sizeof text, status)) sscanf(text, format, &set);
  fclose(status);
  return set;
}

static void look_at_threads(void) {
  const int ours[] = {SIGINT, SIGTERM, SIGCHLD, SIGALRM, SIGUSR1, SIGPIPE};
  int threads = 0;
  DIR* all = opendir("/proc/self/task");
  for (const struct dirent* entry; (entry = readdir(all));) {
    if (atoi(entry->d_name) == 0) continue;
    const int is_main = atoi(entry->d_name) == getpid();
    for (size_t i = 0; i < sizeof ours / sizeof *ours; ++i) {
      EXPECT((int)(signal_set(entry->d_name, "SigBlk: %llx") >> (ours[i] - 1) & 1) == !is_main);
    }
    EXPECT((signal_set(entry->d_name, "SigCgt: %llx") & 0x7fffffff) == 0);
    EXPECT((signal_set(entry->d_name, "SigIgn: %llx") >> (SIGPIPE - 1) & 1) == 0);
    ++threads;
  }
  closedir(all);
  EXPECT(threads > 1 && count_descriptors("socket:") > 0);
}

static void exit_under_load(void) {
  start_busy_threads();
  for (int i = 0; i < 20; ++i) check_inherited();
}

/* Between each line that it prints and one that it reads, the test changes the world. */
static void take_turn(const char* line) {
  EXPECT(puts(line) >= 0 && fflush(stdout) == 0 && getchar() == '\n');
}

static void outlive_daemon(void) {
  pcache_attributes attributes;
  take_turn("kill it");
  EXPECT(pcache_stat(client, path, 1, &attributes) == ENOTCONN);
  take_turn("start it");
  check_inherited();
  fork_while_writing();
}

static void fork_after_replacement(void) {
  char byte = 0;
  void* buffer = malloc(size);
  size_t count = 0;
  const uint64_t first = 0;
  take_turn("replace it");
  if (fork() == 0) {
    EXPECT((dataset ? pcache_dataset_read(dataset, &first, 1, &buffer)
                    : pcache_read(file, 0, &byte, 1, &count)) == ESTALE);
    exit(0);
  }
  await_child();
}

int main(int argc, char** argv) {
  static const struct {
    const char* name;
    void (*run)(void);
  } scenarios[] = {
      {"fork-under-load", fork_under_load}, {"fork-while-writing", fork_while_writing},
      {"fork-with-loans", fork_with_loans}, {"fork-after-replacement", fork_after_replacement},
      {"look-at-threads", look_at_threads}, {"exit-under-load", exit_under_load},
      {"outlive-daemon", outlive_daemon},
  };
  struct stat local;
  EXPECT(argc >= 4 && stat(argv[3], &local) == 0);
  path = argv[2];
  reference = argv[4];
  size = (size_t)local.st_size;
  expected = malloc(size);
  EXPECT(fread(expected, 1, size, fopen(argv[3], "re")) == size);

  EXPECT(pcache_connect(NULL, &client) == 0 && pcache_open(client, path, O_RDONLY, 0, &file) == 0);
  if (reference) EXPECT(pcache_dataset_open(client, reference, &dataset) == 0);
  check_inherited();
  for (size_t i = 0; i < sizeof scenarios / sizeof *scenarios; ++i) {
    if (strcmp(argv[1], scenarios[i].name) != 0) continue;
    scenarios[i].run();
    return 0; /* With every handle open. */
  }
  return 2;
}
