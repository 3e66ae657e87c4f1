#pragma once

#include <initializer_list>
#include <mutex>
#include <optional>
#include <vector>

#include "base/thread_pool.h"
#include "base/unique_fd.h"
#include "fuse/wire/kernel.h"
#include "fuse/wire/message.h"

namespace pcache::fuse {

// One connection to the kernel: a descriptor of /dev/fuse that has been mounted. Thread-safe.
class Device final : public Kernel {
 public:
  // Holds the largest request, or a small one and the largest reply.
  static constexpr size_t kBufferBytes = kMaxTransferBytes + (8 * kKiB);

  explicit Device(UniqueFd fd);

  [[nodiscard]] int fd() const { return fd_.get(); }

  // Does not wait for a request. Fails with kUnavailable once the connection has ended.
  [[nodiscard]] Result<std::optional<Request>> Receive(ByteBuffer buffer);
  void Send(const Request& request, const Reply& reply);
  // Whether the kernel has handed that request over, to any process, and waits for its answer.
  [[nodiscard]] bool IsAwaited(uint64_t request);

  Status ExpireAttributes(NodeId node) override;
  Status DropPages(NodeId node, ByteRange range) override;
  Status Lengthen(NodeId node, uint64_t size) override;
  Status ExpireEntry(NodeId directory, std::string_view name) override;
  Status DropEntry(NodeId directory, std::string_view name) override;
  Status Prune(std::span<const NodeId> nodes) override;
  Result<BackingId> OpenBacking(int fd) override;
  void CloseBacking(BackingId backing) override;

 private:
  struct Pipe {
    UniqueFd read_end;
    UniqueFd write_end;
    size_t capacity_bytes = 0;
  };

  // Notifications have `unique` 0 and their kind as `code`; replies have a negated errno.
  Status Write(uint64_t unique, int32_t code, std::initializer_list<ByteView> parts);
  Status Notify(int32_t code, std::initializer_list<ByteView> parts);
  Status InvalidateEntry(NodeId directory, std::string_view name, uint32_t flags);
  Status SendSlice(const Request& request, const FileSlice& slice);
  bool TrySplice(uint64_t unique, const FileSlice& slice);
  std::optional<Pipe> TakePipe();
  void ReturnPipe(Pipe pipe);

  const UniqueFd fd_;
  std::mutex mutex_;
  std::vector<Pipe> empty_pipes_;  // Guarded by mutex_.
  ThreadPool notifiers_;
};

}  // namespace pcache::fuse
