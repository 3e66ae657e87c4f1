#pragma once

#include <fcntl.h>
#include <unistd.h>

#include <string>

#include "fuse/fake_kernel.h"
#include "fuse/handlers/dispatch.h"
#include "support/results.h"
#include "support/scratch.h"
#include "support/test_node.h"

namespace pcache::fuse {

inline constexpr Features kNewKernel{
    .passthrough = true, .map_direct_files = true, .expire_entries = true, .prune = true};
inline constexpr Features kOldKernel{};

struct Answer {
  int error = 0;
  std::string body;
  bool from_cache_file = false;

  template <typename T>
  [[nodiscard]] T As(size_t offset = 0) const {
    if (error != 0 || body.size() < offset + sizeof(T)) {
      throw std::runtime_error(fmt::format("errno {}, {} bytes", error, body.size()));
    }
    T value{};
    std::memcpy(&value, body.data() + offset, sizeof(T));
    return value;
  }
};

struct OpenFile {
  NodeId node = 0;
  OpenOut out;

  [[nodiscard]] bool has(uint32_t flag) const { return (out.flags & flag) != 0; }
};

// Plays the kernel's part to the handlers, over a real client, master and worker. `other_` is a
// second client, as another node would have.
class HandlerTest : public ::testing::Test {
 protected:
  HandlerTest() {
    node_.Start();
    client_ = node_.NewClient();
    other_ = node_.NewClient();
    Mount(kNewKernel);
  }

  void Mount(const Features& features, uint64_t node_bytes = 16 * kMiB) {
    session_.reset();
    const client::Node root = testing::Must(client_->GetNode(client_->root()));
    session_ = std::make_unique<Session>(*client_, kernel_, features, root, node_bytes);
    if (!features.passthrough) session_->backings.Disable("too old");
  }

  template <typename... Arguments>
  Answer Call(uint32_t opcode, NodeId node, const Arguments&... arguments) {
    std::string buffer = Encode({.opcode = opcode, .nodeid = node, .pid = caller_}, arguments...);
    const size_t length = buffer.size();
    buffer.resize(length + (64 * kKiB));
    Request request = testing::Must(Request::Parse(AsBuffer(buffer), length));
    const Reply reply = Dispatch(*session_, request);

    Answer answer{.error = reply.error};
    if (const auto* text = std::get_if<std::string>(&reply.body)) answer.body = *text;
    if (const auto* bytes = std::get_if<ByteView>(&reply.body)) answer.body = AsText(*bytes);
    if (const auto* slice = std::get_if<FileSlice>(&reply.body)) {
      answer.from_cache_file = true;
      answer.body.resize(slice->range.length);
      EXPECT_EQ(pread(slice->fd, answer.body.data(), answer.body.size(), slice->range.offset),
                answer.body.size());
    }
    return answer;
  }

  static std::string Name(std::string_view name) { return std::string(name) + '\0'; }

  NodeId Lookup(std::string_view name, NodeId directory = kRootNode) {
    return Call(FUSE_LOOKUP, directory, Name(name)).As<fuse_entry_out>().nodeid;
  }
  fuse_attr Stat(NodeId node) {
    return Call(FUSE_GETATTR, node, fuse_getattr_in{}).As<fuse_attr_out>().attr;
  }
  Answer TryOpen(NodeId node, uint32_t flags = O_RDONLY) {
    return Call(FUSE_OPEN, node, fuse_open_in{.flags = flags});
  }
  OpenFile Open(NodeId node, uint32_t flags = O_RDONLY) {
    return {node, TryOpen(node, flags).As<OpenOut>()};
  }
  OpenFile Create(std::string_view name, uint32_t flags = O_WRONLY) {
    const Answer answer =
        Call(FUSE_CREATE, kRootNode, fuse_create_in{.flags = flags, .mode = 0644}, Name(name));
    return {answer.As<fuse_entry_out>().nodeid, answer.As<OpenOut>(sizeof(fuse_entry_out))};
  }
  Answer Read(const OpenFile& file, uint64_t offset = 0) {
    return Call(FUSE_READ, file.node,
                fuse_read_in{.fh = file.out.handle, .offset = offset, .size = 4096});
  }
  void Write(const OpenFile& file, uint64_t offset, const std::string& bytes, uint32_t flags = 0) {
    const fuse_write_in in{.fh = file.out.handle,
                           .offset = offset,
                           .size = static_cast<uint32_t>(bytes.size()),
                           .flags = flags};
    EXPECT_EQ(Call(FUSE_WRITE, file.node, in, bytes).As<fuse_write_out>().size, bytes.size());
  }
  void Release(const OpenFile& file) {
    EXPECT_EQ(Call(FUSE_RELEASE, file.node, fuse_release_in{.fh = file.out.handle}).error, 0);
  }

  // Writes through the other client, creating the file if need be, and commits.
  client::NodeRef WriteElsewhere(std::string_view name, std::string_view bytes,
                                 uint64_t offset = 0) {
    testing::Must(other_->CatchUp());
    Result<client::Node> node = other_->Lookup(other_->root(), name);
    if (!node) node = other_->Create(other_->root(), name, {.mode = S_IFREG | 0644});
    const client::NodeRef ref = testing::Must(node).ref;
    const auto file = testing::Must(other_->Open(ref, client::Access::kReadWrite));
    testing::Must(file->Write(offset, AsBytes(bytes)));
    testing::Must(file->Flush());
    return ref;
  }

  // What the kernel has been told since the last call, once everything so far is dealt with.
  std::set<std::string> Notifications() {
    testing::Must(client_->CatchUp());
    EXPECT_TRUE(testing::Eventually([&] { return session_->notifier.settled(); }));
    return kernel_.TakeNotifications();
  }

  testing::TestNode node_;
  std::unique_ptr<client::Client> client_;
  std::unique_ptr<client::Client> other_;
  FakeKernel kernel_;
  std::unique_ptr<Session> session_;
  uint32_t caller_ = 1;
};

}  // namespace pcache::fuse
