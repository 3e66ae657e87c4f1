#include <fcntl.h>
#include <unistd.h>

#include "capi/call.h"
#include "capi/client.h"
#include "capi/range_reader.h"
#include "capi/walk.h"

namespace pcache::capi {

// What one process has of an open file.
struct Opened {
  Opened(Attachment& attachment, std::unique_ptr<client::File> made)
      : file(std::move(made)), reader(*file, attachment.readers) {}

  const std::unique_ptr<client::File> file;
  RangeReader reader;
};

}  // namespace pcache::capi

struct pcache_file {
  std::shared_ptr<pcache::capi::SharedClient> shared;
  std::string path;  // As it was given.
  int access = O_RDONLY;
  // As they were at the opening.
  std::string url;
  pcache::client::Node node;
  pcache::capi::PerProcess<pcache::capi::Opened> opened;
  bool opened_in_check = pcache::capi::InInterruptCheck();
};

namespace pcache::capi {
namespace {

constexpr int kKnownOpenFlags = O_ACCMODE | O_CREAT | O_EXCL | O_TRUNC | O_CLOEXEC;
// Each is lost only to someone who creates or removes that very name in the same instant.
constexpr int kOpenAttempts = 10;

struct OpenRequest {
  int flags = 0;
  uint32_t mode = 0;

  [[nodiscard]] bool has(int wanted) const { return (flags & wanted) == wanted; }
  [[nodiscard]] int access() const { return flags & O_ACCMODE; }
};

Result<client::CreatedFile> CreateAt(client::Client& client, const Caller& caller,
                                     const Place& place, const OpenRequest& request) {
  if (!place.directory) return Fail(Code::kIsDirectory, "it is the root");
  PCACHE_TRY(caller.Check(W_OK | X_OK, *place.directory));
  client::CreatedFile created = PCACHE_TRY(
      client.CreateFile(place.directory->ref, place.name, caller.NewNode(S_IFREG, request.mode)));
  if (request.access() == O_RDONLY) {
    PCACHE_TRY(created.file->Flush());
    created.file = PCACHE_TRY(client.Open(created.node.ref, client::Access::kRead));
  }
  return created;
}

Result<client::CreatedFile> OpenAt(client::Client& client, const Caller& caller, const Place& place,
                                   const OpenRequest& request) {
  if (!place.node && request.has(O_CREAT)) return CreateAt(client, caller, place, request);
  client::Node node = PCACHE_TRY(place.Existing());
  if (request.has(O_CREAT | O_EXCL)) return Fail(Code::kExists, "it exists");
  if (node.is_directory()) return Fail(Code::kIsDirectory, "it is a directory");
  const bool writes = request.access() != O_RDONLY;
  PCACHE_TRY(caller.Check((writes ? W_OK : 0) | (request.access() != O_WRONLY ? R_OK : 0), node));
  auto file = PCACHE_TRY(
      client.Open(node.ref, writes ? client::Access::kReadWrite : client::Access::kRead));
  if (request.has(O_TRUNC)) PCACHE_TRY(file->Truncate(0));
  node.attributes = PCACHE_TRY(file->GetAttributes());
  return client::CreatedFile{std::move(node), std::move(file)};
}

Result<pcache_file*> OpenHandle(const std::shared_ptr<SharedClient>& shared, std::string_view path,
                                const OpenRequest& request) {
  if ((request.flags & ~kKnownOpenFlags) != 0 || request.access() == O_ACCMODE) {
    return Fail(Code::kInvalid,
                "flags are O_RDONLY, O_WRONLY or O_RDWR, with O_CREAT, O_EXCL and O_TRUNC");
  }
  if (request.has(O_TRUNC) && request.access() == O_RDONLY) {
    return Fail(Code::kInvalid, "O_TRUNC needs O_WRONLY or O_RDWR");
  }
  if (request.has(O_CREAT) && path.ends_with('/')) {
    return Fail(Code::kIsDirectory, "a file's name cannot end with a slash");
  }
  Attachment& attachment = *PCACHE_TRY(shared->Attach());
  const Caller caller;
  const bool exclusive = request.has(O_CREAT | O_EXCL);
  for (int attempt = 1;; ++attempt) {
    const Place place = PCACHE_TRY(Walk(*attachment.connection, caller, path, !exclusive));
    auto result = OpenAt(attachment.connection->client(), caller, place, request);
    const bool raced = Is(result, Code::kStale) || (Is(result, Code::kExists) && !exclusive);
    if (raced && attempt < kOpenAttempts) continue;
    auto [node, file] = PCACHE_TRY(std::move(result));
    return new pcache_file{
        .shared = shared,
        .path = std::string(path),
        .access = request.access(),
        .url = "pcache://" + place.path,
        .node = std::move(node),
        .opened = PerProcess(std::make_unique<Opened>(attachment, std::move(file)))};
  }
}

// Opens the same file for a forked child: never another that has its name by now.
Result<std::unique_ptr<Opened>> Reopen(const pcache_file& handle) {
  Attachment& attachment = *PCACHE_TRY(handle.shared->Attach());
  // A client knows some nodes only once it has looked them up.
  const Result<Place> place = Walk(*attachment.connection, Caller(), handle.url, /*follow=*/false);
  const bool in_place = place && place->node && place->node->ref.ino == handle.node.ref.ino;
  auto file = PCACHE_TRY(attachment.connection->client().Open(
      in_place ? place->node->ref : handle.node.ref, client::Access::kRead));
  const client::Attributes& then = handle.node.attributes;
  const client::Attributes now = PCACHE_TRY(file->GetAttributes());
  if (now.outside_version != 0 && now.outside_version != then.outside_version &&
      now.data_version != then.data_version) {
    return Fail(Code::kStale, "it was replaced in the origin after it was opened");
  }
  return std::make_unique<Opened>(attachment, std::move(file));
}

enum class Need : uint8_t { kNothing, kReading, kWriting };

// Runs `body(opened)`, if the file's access allows.
template <typename Body>
int OnFile(pcache_file* file, std::string_view verb, Need need, const Body& body) {
  return RunOn(file, [&]() -> Outcome {
    if (need == Need::kReading && file->access == O_WRONLY) {
      return Refuse(EBADF, "the file is not open for reading");
    }
    if (need == Need::kWriting && file->access == O_RDONLY) {
      return Refuse(EBADF, "the file is not open for writing");
    }
    if (file->access != O_RDONLY && file->opened.Find() == nullptr) {
      return Refuse(EBADF, "the file was opened for writing before a fork; open it again");
    }
    const Result<Opened*> opened = file->opened.FindOrMake([file] { return Reopen(*file); });
    return Doing(verb, file->path, opened ? body(**opened) : std::unexpected(opened.error()));
  });
}

}  // namespace

extern "C" {

PCACHE_API int pcache_open(pcache_client* client, const char* path, int flags, uint32_t mode,
                           pcache_file** file) {
  return Run([&]() -> Status {
    PCACHE_TRY(Given(client, path, file));
    *file = nullptr;
    *file = PCACHE_TRY(Doing("open", path, OpenHandle(client->shared, path, {flags, mode})));
    return {};
  });
}

PCACHE_API int pcache_fstat(pcache_file* file, pcache_attributes* attributes) {
  return OnFile(file, "stat", Need::kNothing, [&](Opened& opened) -> Status {
    PCACHE_TRY(Given(attributes));
    *attributes = ToC(file->node.ref.ino, PCACHE_TRY(opened.file->GetAttributes()));
    return {};
  });
}

PCACHE_API int pcache_read(pcache_file* file, uint64_t offset, void* buffer, size_t length,
                           size_t* count) {
  if (count == nullptr) return Report(EINVAL, "an argument is NULL");
  pcache_range range{.offset = offset, .buffer = buffer, .length = length};
  const int failure = pcache_read_ranges(file, &range, 1);
  *count = range.count;
  return failure;
}

PCACHE_API int pcache_read_ranges(pcache_file* file, pcache_range* ranges, size_t count) {
  return OnFile(file, "read", Need::kReading, [&](Opened& opened) -> Status {
    if (count > 0) PCACHE_TRY(Given(ranges));
    for (const pcache_range& range : std::span(ranges, count)) {
      if (range.length > 0) PCACHE_TRY(Given(range.buffer));
    }
    return opened.reader.Read({ranges, count});
  });
}

PCACHE_API int pcache_write(pcache_file* file, uint64_t offset, const void* buffer, size_t length) {
  return OnFile(file, "write", Need::kWriting, [&](Opened& opened) -> Status {
    if (length > 0) PCACHE_TRY(Given(buffer));
    return opened.file->Write(offset, {static_cast<const std::byte*>(buffer), length});
  });
}

PCACHE_API int pcache_truncate(pcache_file* file, uint64_t size) {
  return OnFile(file, "truncate", Need::kWriting,
                [size](Opened& opened) { return opened.file->Truncate(size); });
}

PCACHE_API int pcache_flush(pcache_file* file) {
  return OnFile(file, "flush", Need::kNothing, [](Opened& opened) { return opened.file->Flush(); });
}

PCACHE_API int pcache_sync(pcache_file* file) {
  return OnFile(file, "sync", Need::kNothing, [](Opened& opened) { return opened.file->Sync(); });
}

PCACHE_API int pcache_close(pcache_file* file) {
  if (file == nullptr) return 0;
  // What a parent wrote is the parent's to flush.
  const Opened* opened = file->opened.Find();
  const int failure = RunFreeing([&]() -> Status {
    if (opened != nullptr) return Doing("close", file->path, opened->file->Flush());
    if (file->access == O_RDONLY || !IsExiting()) return {};
    return Fail(Code::kIo, "close {}: too late in the process's exit to flush it", file->path);
  });
  Free(file);
  return failure;
}

}  // extern "C"

}  // namespace pcache::capi
