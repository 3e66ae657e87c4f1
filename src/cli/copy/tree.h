#pragma once

#include <ctime>
#include <functional>
#include <memory>
#include <string>
#include <utility>

#include "base/bytes.h"
#include "base/result.h"

namespace pcache::cli {

// One end of a copy: the local file system or a PCache. Paths are absolute. Thread-safe.
class Tree {
 public:
  struct Entry {
    std::string path;
    uint32_t mode = 0;
    uint64_t size = 0;
    timespec mtime{};
    std::pair<uint64_t, uint64_t> identity;  // Equal for two names of one file in one tree.
  };

  class Reader {
   public:
    virtual ~Reader() = default;
    // The first stretch without a hole from `offset` on. At the end it is empty, and at the size.
    [[nodiscard]] virtual Result<ByteRange> NextData(uint64_t offset) = 0;
    [[nodiscard]] virtual Result<size_t> Read(uint64_t offset, ByteBuffer out) = 0;
  };

  class Writer {
   public:
    virtual ~Writer() = default;
    [[nodiscard]] virtual Status Write(uint64_t offset, ByteView bytes) = 0;
    // Sets the size and closes. If `durable`, the bytes then survive a power failure.
    [[nodiscard]] virtual Status Finish(uint64_t size, bool durable) = 0;
  };

  using Visit = std::function<Status(const Entry&)>;

  virtual ~Tree() = default;

  [[nodiscard]] virtual std::string Display(const std::string& path) const = 0;
  [[nodiscard]] virtual Result<Entry> Stat(const std::string& path, bool follow) = 0;
  [[nodiscard]] virtual Status List(const std::string& directory, const Visit& visit) = 0;
  [[nodiscard]] virtual Result<std::string> ReadLink(const std::string& path) = 0;
  [[nodiscard]] virtual Result<std::unique_ptr<Reader>> Open(const std::string& path) = 0;

  // These fail with kExists if the name is taken. Modes are used as given.
  [[nodiscard]] virtual Result<std::unique_ptr<Writer>> Create(const std::string& path,
                                                               uint32_t mode) = 0;
  [[nodiscard]] virtual Status MakeDirectory(const std::string& path, uint32_t mode) = 0;
  [[nodiscard]] virtual Status MakeLink(const std::string& path, const std::string& target) = 0;

  [[nodiscard]] virtual Status SetMtime(const std::string& path, timespec mtime) = 0;
  [[nodiscard]] virtual Status Rename(const std::string& from, const std::string& to) = 0;
  // A directory must be empty.
  [[nodiscard]] virtual Status Remove(const Entry& entry) = 0;
  // Makes the names under `directory` survive a power failure.
  [[nodiscard]] virtual Status SyncNames(const std::string& directory) = 0;
};

class Session;

[[nodiscard]] std::unique_ptr<Tree> LocalTree();
// `session` must outlive the result.
[[nodiscard]] std::unique_ptr<Tree> PCacheTree(const Session& session);

// Removes `entry` and all under it, children first, telling `removed` of each. With `dry_run` it
// only tells. Stops at the first failure, which it names.
[[nodiscard]] Status RemoveTree(Tree& tree, const Tree::Entry& entry, bool dry_run,
                                const std::function<void(const Tree::Entry&)>& removed);

}  // namespace pcache::cli
