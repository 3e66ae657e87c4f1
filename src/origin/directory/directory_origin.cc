#include "origin/directory/directory_origin.h"

#include <fcntl.h>
#include <sys/stat.h>

#include <algorithm>
#include <cerrno>
#include <mutex>

#include "base/cancel.h"
#include "base/limits.h"
#include "origin/directory/lister.h"
#include "origin/directory/pinned_file.h"
#include "origin/directory/staged_file.h"
#include "origin/health_meter.h"

namespace pcache::origin::directory {
namespace {

constexpr uint64_t kReadChunkBytes = 256 * kKiB;

// What `key` names at `place`. A directory is not an object, and a file is not a marker.
Result<Object> ObjectAt(const Place& place, std::string_view key) {
  const std::string_view path = key.substr(0, key.size() - (key.ends_with('/') ? 1 : 0));
  Object object = PCACHE_TRY(Describe(place.parent.get(), place.name, std::string(path)));
  if (object.key != key) return Fail(Code::kNotFound, "no such object");
  if (!IsMarker(key)) object.write_id = StampedWriteId(place, object.version);
  return object;
}

class DirectoryOrigin final : public Origin {
 public:
  explicit DirectoryOrigin(std::string root) : tree_(std::move(root)) {}

  Status Check() override {
    const UniqueFd root(open(tree_.root().c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC));
    if (root) return {};
    Error error = FailErrno(errno, "cannot use " + tree_.root() + " as an origin").error();
    error.message += "; give a directory that exists and that this user may read";
    return std::unexpected(std::move(error));
  }

  Result<Object> Head(std::string_view key) override {
    const auto place = tree_.Locate(key, Missing::kFail);
    return Report("stat", key, place ? ObjectAt(*place, key) : std::unexpected(place.error()));
  }

  Result<ListPage> List(const ListRequest& request) override {
    return Report("list", request.prefix, lister_.List(request));
  }

  Status Read(std::string_view key, std::string_view version, ByteRange range,
              const Sink& sink) override {
    const PinnedFile file = PCACHE_TRY(Report("read", key, PinnedFile::Open(tree_, key, version)));
    std::string buffer(std::min(range.length, kReadChunkBytes), '\0');
    for (uint64_t offset = range.offset; offset < range.end(); offset += buffer.size()) {
      if (Cancelled()) return Fail(Code::kInterrupted, "interrupted");
      const ByteBuffer chunk =
          AsBuffer(buffer).first(std::min(buffer.size(), range.end() - offset));
      if (Status read = file.ReadAt(offset, chunk); !read) return Report("read", key, read);
      meter_.CountRead(chunk.size());
      PCACHE_TRY(sink(chunk));
    }
    return {};
  }

  Result<Object> Put(const Upload& upload) override {
    meter_.SetPreconditions(Preconditions::kEmulated);
    return Report("write", upload.key, IsMarker(upload.key) ? PutMarker(upload) : PutFile(upload));
  }

  Status Delete(std::string_view key, const Precondition& version) override {
    Status removed = Remove(key, version);
    return Report("remove", key, Is(removed, Code::kNotFound) ? Status() : std::move(removed));
  }

  Status Abandon(std::string_view key, std::string_view write_id) override {
    return Report("clean up after", key, StagedFile::RemoveAbandoned(tree_, key, write_id));
  }

  [[nodiscard]] size_t max_key_bytes() const override { return kMaxKeyBytes; }
  [[nodiscard]] Health health() const override { return meter_.Snapshot(); }

 private:
  template <typename T>
  Result<T> Report(std::string_view verb, std::string_view key, Result<T> result) {
    if (!result) result = Wrap(result.error(), fmt::format("{} {}/{}", verb, tree_.root(), key));
    if (Is(result, Code::kUnavailable) || Is(result, Code::kIo) || Is(result, Code::kNoSpace)) {
      meter_.Failed(result.error());
    } else {
      meter_.Answered();
    }
    return result;
  }

  // A directory that exists already is the same marker, so there is nothing to conflict with.
  Result<Object> PutMarker(const Upload& upload) {
    const UniqueFd directory = PCACHE_TRY(tree_.OpenDirectory(upload.key, Missing::kCreate));
    return Describe(directory.get(), "", upload.key);
  }

  Result<Object> PutFile(const Upload& upload) {
    const Place place = PCACHE_TRY(tree_.Locate(upload.key, Missing::kCreate));
    StagedFile file(tree_, upload);
    PCACHE_TRY(file.Write(place));
    meter_.CountWritten(upload.size);
    Object object = PCACHE_TRY(PublishIfAllowed(file, place, upload));
    PCACHE_TRY(SyncDirectory(place.parent.get()));
    return object;
  }

  Result<Object> PublishIfAllowed(StagedFile& file, const Place& place, const Upload& upload) {
    const std::scoped_lock lock(change_mutex_);
    if (upload.replaces) {
      auto found = ObjectAt(place, upload.key);
      Object current = Is(found, Code::kNotFound) ? Object() : PCACHE_TRY(std::move(found));
      if (current.version != *upload.replaces) {
        if (!upload.write_id.empty() && current.write_id == upload.write_id) return current;
        return Fail(Code::kConflict, "another program has changed it");
      }
    }
    return file.Publish(place);
  }

  Status Remove(std::string_view key, const Precondition& version) {
    if (key.empty()) return {};
    const Place place = PCACHE_TRY(tree_.Locate(key, Missing::kFail));
    {
      const std::scoped_lock lock(change_mutex_);
      const Object current = PCACHE_TRY(ObjectAt(place, key));
      if (!IsMarker(key) && version && current.version != *version) {
        return Fail(Code::kConflict, "another program has changed it");
      }
      if (unlinkat(place.parent.get(), place.name.c_str(), IsMarker(key) ? AT_REMOVEDIR : 0) != 0) {
        // As in a bucket, keys below a prefix keep it alive when its marker goes.
        if (errno == ENOTEMPTY || errno == EEXIST) return {};
        return FailErrno(errno, "unlink");
      }
    }
    return SyncDirectory(place.parent.get());
  }

  const Tree tree_;
  Lister lister_{tree_};
  HealthMeter meter_;
  // Joins the check of a precondition to its change, as far as this process goes.
  std::mutex change_mutex_;
};

}  // namespace

std::shared_ptr<Origin> OpenDirectoryOrigin(std::string root) {
  return std::make_shared<DirectoryOrigin>(std::move(root));
}

}  // namespace pcache::origin::directory
