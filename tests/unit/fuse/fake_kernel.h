#pragma once

#include <mutex>
#include <set>
#include <string>
#include <utility>

#include "fuse/wire/kernel.h"

namespace pcache::fuse {

// The bytes of a request. A std::string argument is sent as it is, so names bring their own NUL.
template <typename... Arguments>
std::string Encode(fuse_in_header header, const Arguments&... arguments) {
  std::string body;
  const auto append = [&]<typename T>(const T& argument) {
    if constexpr (std::is_same_v<T, std::string>) {
      body += argument;
    } else {
      body += AsText(BytesOf(argument));
    }
  };
  (append(arguments), ...);
  std::ignore = append;
  header.len = sizeof(header) + body.size();
  return std::string(AsText(BytesOf(header))) + body;
}

// Writes down what it is told. Thread-safe.
class FakeKernel final : public Kernel {
 public:
  Status ExpireAttributes(NodeId node) override { return Note(fmt::format("attributes {}", node)); }
  Status DropPages(NodeId node, ByteRange range) override {
    return Note(range == kAllPages
                    ? fmt::format("pages {}", node)
                    : fmt::format("pages {} {}+{}", node, range.offset, range.length));
  }
  Status ExpireEntry(NodeId /*directory*/, std::string_view name) override {
    return Note(fmt::format("expire {}", name));
  }
  Status DropEntry(NodeId /*directory*/, std::string_view name) override {
    return Note(fmt::format("drop {}", name));
  }
  Status Prune(std::span<const NodeId> nodes) override {
    for (const NodeId node : nodes) PCACHE_TRY(Note(fmt::format("prune {}", node)));
    return {};
  }

  Status Lengthen(NodeId node, uint64_t size) override {
    return Note(fmt::format("lengthen {} to {}", node, size));
  }
  Result<BackingId> OpenBacking(int /*fd*/) override {
    const std::scoped_lock lock(mutex_);
    if (refuses_backings_) return Fail(Code::kLoop, "stacked too deep");
    backings_.insert(next_backing_);
    return next_backing_++;
  }
  void CloseBacking(BackingId backing) override {
    const std::scoped_lock lock(mutex_);
    PCACHE_CHECK(backings_.erase(backing) == 1);
  }

  void RefuseBackings() {
    const std::scoped_lock lock(mutex_);
    refuses_backings_ = true;
  }
  // The next notification finds no inode, as when it overtakes a reply.
  void MissNextNotification() {
    const std::scoped_lock lock(mutex_);
    misses_next_ = true;
  }
  std::set<std::string> TakeNotifications() {
    const std::scoped_lock lock(mutex_);
    return std::exchange(notifications_, {});
  }
  size_t backings() const {
    const std::scoped_lock lock(mutex_);
    return backings_.size();
  }

 private:
  Status Note(std::string notification) {
    const std::scoped_lock lock(mutex_);
    if (std::exchange(misses_next_, false)) return Fail(Code::kNotFound, "no such inode");
    notifications_.insert(std::move(notification));
    return {};
  }

  mutable std::mutex mutex_;  // Guards everything below.
  std::set<std::string> notifications_;
  std::set<BackingId> backings_;
  BackingId next_backing_ = 1;
  bool refuses_backings_ = false;
  bool misses_next_ = false;
};

}  // namespace pcache::fuse
