/* Copies files of a PCache to standard output, with no mount in the way:
 *
 *   cc cat.c $(pkg-config --cflags --libs pcache) -o pcache-cat
 *   ./pcache-cat pcache:///train/labels.csv */
#include <fcntl.h>
#include <pcache/pcache.h>
#include <stdio.h>

static int fail(void) {
  fprintf(stderr, "%s\n", pcache_last_error());
  return 1;
}

static int copy_out(pcache_file* file) {
  static char buffer[4 << 20];
  for (uint64_t offset = 0;; offset += sizeof buffer) {
    size_t count = 0;
    if (pcache_read(file, offset, buffer, sizeof buffer, &count) != 0) return fail();
    if (fwrite(buffer, 1, count, stdout) != count || fflush(stdout) != 0) {
      perror("standard output");
      return 1;
    }
    if (count < sizeof buffer) return 0;
  }
}

int main(int argc, char** argv) {
  pcache_client* client = NULL;
  if (pcache_connect(NULL, &client) != 0) return fail();
  int status = 0;
  for (int i = 1; i < argc && status == 0; ++i) {
    pcache_file* file = NULL;
    status = pcache_open(client, argv[i], O_RDONLY, 0, &file) == 0 ? copy_out(file) : fail();
    pcache_close(file);
  }
  pcache_disconnect(client);
  return status;
}
