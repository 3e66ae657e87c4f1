/* PCache's C API.
 *
 * A function that returns int gives 0, or an errno value; pcache_last_error() then says more.
 * Every function is thread-safe, except that a handle must not be closed while it is in use.
 * Handles may be closed in any order. After fork, a child may go on using clients, datasets, KV
 * caches and files that are open only for reading; nothing that it does with those handles affects
 * its parent.
 *
 * A path is one inside a mount, or "pcache:///PATH". Names are bytes. */
#ifndef PCACHE_PCACHE_H
#define PCACHE_PCACHE_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#define PCACHE_API __attribute__((visibility("default")))

typedef struct pcache_client pcache_client;
typedef struct pcache_file pcache_file;
typedef struct pcache_directory pcache_directory;
typedef struct pcache_dataset pcache_dataset;
typedef struct pcache_save pcache_save;
typedef struct pcache_kv pcache_kv;

PCACHE_API const char* pcache_version(void);

/* Why this thread's latest call failed. Valid until its next call. */
PCACHE_API const char* pcache_last_error(void);

/* While this thread's calls wait, they call `check` about every 50 ms, and fail with EINTR once it
 * returns non-zero, unless they were just completing. NULL removes it. `check` may use clients, and
 * what it opens through them; any other handle is EDEADLK. It must not fork, except to exec. */
PCACHE_API void pcache_set_interrupt_check(int (*check)(void* context), void* context);

/* `options` is NULL, or names and values in turn, ended by NULL: "cluster", "secret-file",
 * "key-file", "tls" and "rdma", as for the pcache command. What is left out comes from the PCACHE_*
 * variables; with no cluster at all, it takes the only PCache that runs on this machine. */
PCACHE_API int pcache_connect(const char* const* options, pcache_client** client);
PCACHE_API void pcache_disconnect(pcache_client* client);

/* Names. */

typedef struct pcache_attributes {
  uint64_t ino;
  uint64_t size;
  int64_t mtime_ns;
  int64_t ctime_ns;
  uint64_t data_version; /* Differs whenever the bytes do. */
  uint32_t mode;         /* With the type bits. */
  uint32_t uid;
  uint32_t gid;
  uint32_t nlink;
  int64_t atime_ns; /* As it was set: reading does not change it. */
  uint64_t reserved[3];
} pcache_attributes;

PCACHE_API int pcache_stat(pcache_client* client, const char* path, int follow_link,
                           pcache_attributes* attributes);
PCACHE_API int pcache_mkdir(pcache_client* client, const char* path, uint32_t mode);
PCACHE_API int pcache_rmdir(pcache_client* client, const char* path);
PCACHE_API int pcache_unlink(pcache_client* client, const char* path);
PCACHE_API int pcache_rename(pcache_client* client, const char* from, const char* to);
/* Fails with EEXIST if `to` exists. Of several that race for one name, only one succeeds. */
PCACHE_API int pcache_rename_exclusive(pcache_client* client, const char* from, const char* to);

/* These three follow symbolic links. PCACHE_KEEP_ID or PCACHE_KEEP_TIME leaves a value as it is. */
#define PCACHE_KEEP_ID UINT32_MAX
#define PCACHE_KEEP_TIME INT64_MIN
PCACHE_API int pcache_chmod(pcache_client* client, const char* path, uint32_t mode);
PCACHE_API int pcache_chown(pcache_client* client, const char* path, uint32_t uid, uint32_t gid);
PCACHE_API int pcache_set_times(pcache_client* client, const char* path, int64_t atime_ns,
                                int64_t mtime_ns);

/* Waits until the origin has everything at or under `path`. */
PCACHE_API int pcache_persist(pcache_client* client, const char* path);

PCACHE_API int pcache_opendir(pcache_client* client, const char* path,
                              pcache_directory** directory);
/* The next entry, in byte order. `*name` is NULL at the end, and valid until the next call. */
PCACHE_API int pcache_readdir(pcache_directory* directory, const char** name,
                              pcache_attributes* attributes);
PCACHE_API void pcache_closedir(pcache_directory* directory);

/* Files. */

typedef struct pcache_range {
  uint64_t offset;
  void* buffer;
  size_t length;
  size_t count; /* Set by the call. Short only at the end of the file. */
} pcache_range;

/* `flags` are O_RDONLY, O_WRONLY or O_RDWR, with O_CREAT, O_EXCL and O_TRUNC. */
PCACHE_API int pcache_open(pcache_client* client, const char* path, int flags, uint32_t mode,
                           pcache_file** file);
PCACHE_API int pcache_fstat(pcache_file* file, pcache_attributes* attributes);
PCACHE_API int pcache_read(pcache_file* file, uint64_t offset, void* buffer, size_t length,
                           size_t* count);
/* Fills every range, fetching in parallel what is not cached. */
PCACHE_API int pcache_read_ranges(pcache_file* file, pcache_range* ranges, size_t count);
/* Writes everything or nothing. */
PCACHE_API int pcache_write(pcache_file* file, uint64_t offset, const void* buffer, size_t length);
PCACHE_API int pcache_truncate(pcache_file* file, uint64_t size);
/* After this the writes are visible everywhere, and survive the death of any process. */
PCACHE_API int pcache_flush(pcache_file* file);
/* After this they also survive a power failure. */
PCACHE_API int pcache_sync(pcache_file* file);
/* Flushes, and frees the handle even if that fails. */
PCACHE_API int pcache_close(pcache_file* file);

/* Datasets. Their files are numbered by directory, depth first, and then by name. An index that is
 * out of range is ERANGE, and damage is EIO. */

typedef struct pcache_dataset_info {
  const char* name; /* The texts are valid until the dataset is closed. */
  const char* digest;
  uint64_t version; /* N of NAME@vN. */
  uint64_t files;
  uint64_t bytes;
  uint64_t packs;
  uint64_t directories;
  uint64_t reserved[4];
} pcache_dataset_info;

/* `reference` is "NAME", "NAME@vN" or "NAME@TAG". The handle stays with the version that it meant
 * at this call. */
PCACHE_API int pcache_dataset_open(pcache_client* client, const char* reference,
                                   pcache_dataset** dataset);
PCACHE_API void pcache_dataset_close(pcache_dataset* dataset);
PCACHE_API int pcache_dataset_describe(pcache_dataset* dataset, pcache_dataset_info* info);

/* `*path` is valid until this thread's next call. */
PCACHE_API int pcache_dataset_path(pcache_dataset* dataset, uint64_t index, const char** path);
PCACHE_API int pcache_dataset_find(pcache_dataset* dataset, const char* path, uint64_t* index);
/* A directory's path, valid as above, and the run of files that are directly in it. */
PCACHE_API int pcache_dataset_directory(pcache_dataset* dataset, uint64_t directory,
                                        const char** path, uint64_t* first_file, uint64_t* files);
/* These three follow symbolic links that stay inside the dataset. */
PCACHE_API int pcache_dataset_sizes(pcache_dataset* dataset, const uint64_t* indexes, size_t count,
                                    uint64_t* sizes);
/* The pack of each of `count` files from `first` on. An empty file's is UINT32_MAX. */
PCACHE_API int pcache_dataset_packs(pcache_dataset* dataset, uint64_t first, size_t count,
                                    uint32_t* packs);
/* Reads whole files. Each buffer has room for its file's size. */
PCACHE_API int pcache_dataset_read(pcache_dataset* dataset, const uint64_t* indexes, size_t count,
                                   void* const* buffers);
/* Says that these packs will be read soon, in this order. Returns at once. */
PCACHE_API int pcache_dataset_prefetch(pcache_dataset* dataset, const uint32_t* packs,
                                       size_t count);

/* Saving a checkpoint, so that it appears whole or not at all. */

/* Begins a save of the file or directory `path`, whose parent must exist. `datasets` is NULL, or
 * the names of those that the job has read, ended by NULL. If this process dies, what was written
 * for the save is removed. */
PCACHE_API int pcache_save_begin(pcache_client* client, const char* path,
                                 const char* const* datasets, pcache_save** save);
/* Where any processes are to make the file or the directory. Valid until the save is closed. */
PCACHE_API const char* pcache_save_path(const pcache_save* save);
/* Gives it its name, durably; sync its files first. A file replaces a file. A directory replaces
 * the checkpoint in a directory, and leaves the other files there. */
PCACHE_API int pcache_save_commit(pcache_save* save);
/* Removes what was not committed. */
PCACHE_API void pcache_save_close(pcache_save* save);

/* The KV cache. A worker that is lost or full is no error: its items are just not found. */

typedef struct pcache_kv_item {
  const void* key;
  size_t key_length;
  void* value; /* A put only reads it. Finding and deleting ignore it. */
  size_t length;
  uint64_t found; /* Set by the call: the size of the value that it dealt with, or 0. */
} pcache_kv_item;

/* `capacity` is the namespace's, in bytes over all workers; 0 is a quarter of their caches. */
PCACHE_API int pcache_kv_open(pcache_client* client, const char* name, uint64_t capacity,
                              pcache_kv** kv);
PCACHE_API void pcache_kv_close(pcache_kv* kv);
/* Values have 1 byte to 256 MiB. A `ttl_ms` of 0 is for ever. */
PCACHE_API int pcache_kv_put(pcache_kv* kv, pcache_kv_item* items, size_t count, uint64_t ttl_ms);
/* A buffer of another size than its value is EINVAL, and then none is filled. The buffer of an item
 * that is not found may have been written to. */
PCACHE_API int pcache_kv_get(pcache_kv* kv, pcache_kv_item* items, size_t count);
PCACHE_API int pcache_kv_find(pcache_kv* kv, pcache_kv_item* items, size_t count);
PCACHE_API int pcache_kv_delete(pcache_kv* kv, pcache_kv_item* items, size_t count);
/* Fails if a worker that has not been marked down does not answer. */
PCACHE_API int pcache_kv_clear(pcache_kv* kv);
PCACHE_API int pcache_kv_usage(pcache_kv* kv, uint64_t* values, uint64_t* bytes);

#ifdef __cplusplus
}
#endif

#endif /* PCACHE_PCACHE_H */
