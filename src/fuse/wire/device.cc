#include "fuse/wire/device.h"

#include <fcntl.h>
#include <linux/close_range.h>
#include <sys/mman.h>
#include <sys/uio.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <future>

#include "base/log.h"

namespace pcache::fuse {
namespace {

// A user's pipes share a quota of pages, which the user's other programs need too.
constexpr size_t kMaxEmptyPipes = 4;
// Below this, the extra system calls cost more than the copy they save.
constexpr size_t kMinSpliceBytes = 32 * kKiB;

// More than ever notify at once, so that none waits behind another.
constexpr size_t kMaxNotifiers = 64;
// In the number of a reply, it says that the reply is to an interrupt of that request.
constexpr uint64_t kInterruptBit = 1;

// Leaves this thread with no descriptor but `kept`, and the process's other threads with theirs.
void ShedDescriptors(unsigned kept) {
  thread_local bool shed = false;
  if (std::exchange(shed, true) || close_range(kept + 1, ~0U, CLOSE_RANGE_UNSHARE) != 0) return;
  if (kept > 0) close_range(0, kept - 1, 0);
}

iovec IoVector(ByteView bytes) {
  return {.iov_base = const_cast<std::byte*>(bytes.data()), .iov_len = bytes.size()};
}

}  // namespace

Device::Device(UniqueFd fd)
    : fd_(std::move(fd)), notifiers_("fuse-inval", kMaxNotifiers, SIZE_MAX) {
  PCACHE_CHECK(fcntl(fd_.get(), F_SETFL, O_NONBLOCK) == 0);
}

Result<std::optional<Request>> Device::Receive(ByteBuffer buffer) {
  const ssize_t length = read(fd_.get(), buffer.data(), buffer.size());
  if (length > 0) return Request::Parse(buffer, length);
  // ENOENT: the caller was killed while its request was being copied.
  if (length < 0 && (errno == EAGAIN || errno == EINTR || errno == ENOENT)) return std::nullopt;
  if (length == 0 || errno == ENODEV || errno == ECONNABORTED) {
    return Fail(Code::kUnavailable, "the kernel has ended the connection");
  }
  return FailErrno(errno, "read /dev/fuse");
}

void Device::Send(const Request& request, const Reply& reply) {
  const uint64_t unique = request.header().unique;
  Status sent;
  if (const auto* text = std::get_if<std::string>(&reply.body)) {
    sent = Write(unique, -reply.error, {AsBytes(*text)});
  } else if (const auto* bytes = std::get_if<ByteView>(&reply.body)) {
    sent = Write(unique, 0, {*bytes});
  } else if (const auto* slice = std::get_if<FileSlice>(&reply.body)) {
    sent = SendSlice(request, *slice);
  }
  // kNotFound: nobody is waiting any more.
  if (!sent && !Is(sent, Code::kNotFound)) {
    LogWarning("answer FUSE operation {}: {}", request.header().opcode, sent.error().message);
  }
}

Status Device::Write(uint64_t unique, int32_t code, std::initializer_list<ByteView> parts) {
  fuse_out_header header{.len = sizeof(header), .error = code, .unique = unique};
  std::array<iovec, 4> vectors{IoVector(BytesOf(header))};
  int count = 1;
  for (const ByteView part : parts) {
    vectors.at(count++) = IoVector(part);
    header.len += part.size();
  }
  if (writev(fd_.get(), vectors.data(), count) < 0) return FailErrno(errno, "write /dev/fuse");
  return {};
}

// An answer to an interrupt that reports no error does nothing, but only a live request takes one.
bool Device::IsAwaited(uint64_t request) {
  return Write(request | kInterruptBit, 0, {}).has_value();
}

// A notification can wait, beyond the reach of SIGKILL, for a request that only the next daemon
// will answer. So it is sent by a thread that holds none of the locks and sockets that that one
// needs.
Status Device::Notify(int32_t code, std::initializer_list<ByteView> parts) {
  std::packaged_task<Status()> send([this, code, parts] {
    ShedDescriptors(fd_.get());
    return Write(0, code, parts);
  });
  std::future<Status> sent = send.get_future();
  PCACHE_CHECK(notifiers_.TrySubmit(std::move(send)));
  return sent.get();
}

Status Device::SendSlice(const Request& request, const FileSlice& slice) {
  const uint64_t unique = request.header().unique;
  if (slice.range.length >= kMinSpliceBytes && TrySplice(unique, slice)) return {};

  const ByteBuffer bytes = request.scratch().first(slice.range.length);
  const ssize_t count =
      pread(slice.fd, bytes.data(), bytes.size(), static_cast<off_t>(slice.range.offset));
  if (std::cmp_equal(count, bytes.size())) return Write(unique, 0, {bytes});
  // A short reply would tell the kernel that the file ends here.
  LogWarning("{}", FailErrno(count < 0 ? errno : EIO, "read a cache file").error().message);
  return Write(unique, -EIO, {});
}

// The file's pages go into a pipe by reference, so the kernel's copy is the only one.
bool Device::TrySplice(uint64_t unique, const FileSlice& slice) {
  std::optional<Pipe> pipe = TakePipe();
  if (!pipe) return false;
  // The header and an unaligned start each take a page of the pipe.
  if (slice.range.length + (2 * static_cast<size_t>(getpagesize())) > pipe->capacity_bytes) {
    ReturnPipe(*std::move(pipe));
    return false;
  }

  const fuse_out_header header{.len = static_cast<uint32_t>(sizeof(header) + slice.range.length),
                               .unique = unique};
  if (write(pipe->write_end.get(), &header, sizeof(header)) != sizeof(header)) return false;
  auto offset = static_cast<loff_t>(slice.range.offset);
  while (std::cmp_less(offset, slice.range.end())) {
    const size_t left = slice.range.end() - offset;
    if (splice(slice.fd, &offset, pipe->write_end.get(), nullptr, left, SPLICE_F_NONBLOCK) <= 0) {
      return false;
    }
  }
  if (splice(pipe->read_end.get(), nullptr, fd_.get(), nullptr, header.len, 0) < 0) return false;
  ReturnPipe(*std::move(pipe));
  return true;
}

std::optional<Device::Pipe> Device::TakePipe() {
  {
    const std::scoped_lock lock(mutex_);
    if (!empty_pipes_.empty()) {
      Pipe pipe = std::move(empty_pipes_.back());
      empty_pipes_.pop_back();
      return pipe;
    }
  }
  std::array<int, 2> ends{};
  if (pipe2(ends.data(), O_CLOEXEC | O_NONBLOCK) != 0) return std::nullopt;
  Pipe pipe{.read_end = UniqueFd(ends[0]), .write_end = UniqueFd(ends[1])};
  // The first size takes CAP_SYS_RESOURCE, which even root lacks in most containers.
  int capacity = fcntl(ends[0], F_SETPIPE_SZ, 2 * kMaxTransferBytes);
  if (capacity < 0) capacity = fcntl(ends[0], F_SETPIPE_SZ, kMaxTransferBytes);
  if (capacity < 0) return std::nullopt;
  pipe.capacity_bytes = capacity;
  return pipe;
}

void Device::ReturnPipe(Pipe pipe) {
  const std::scoped_lock lock(mutex_);
  if (empty_pipes_.size() < kMaxEmptyPipes) empty_pipes_.push_back(std::move(pipe));
}

Status Device::ExpireAttributes(NodeId node) {
  const fuse_notify_inval_inode_out out{.ino = node, .off = -1};
  return Notify(FUSE_NOTIFY_INVAL_INODE, {BytesOf(out)});
}

Status Device::DropPages(NodeId node, ByteRange range) {
  const fuse_notify_inval_inode_out out{.ino = node,
                                        .off = static_cast<int64_t>(range.offset),
                                        .len = static_cast<int64_t>(range.length)};
  return Notify(FUSE_NOTIFY_INVAL_INODE, {BytesOf(out)});
}

// Only a store of some bytes moves the end, and the kernel does that before it copies them. So this
// offers the last byte from memory that cannot be read: the end moves, and no page changes.
Status Device::Lengthen(NodeId node, uint64_t size) {
  static const void* const kUnreadable =
      mmap(nullptr, 1, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  PCACHE_CHECK(kUnreadable != MAP_FAILED);
  PCACHE_TRY(ExpireAttributes(node));
  if (size == 0) return {};
  const fuse_notify_store_out out{.nodeid = node, .offset = size - 1, .size = 1};
  // It always fails, so its error says nothing.
  std::ignore =
      Notify(FUSE_NOTIFY_STORE, {BytesOf(out), {static_cast<const std::byte*>(kUnreadable), 1}});
  return {};
}

Status Device::ExpireEntry(NodeId directory, std::string_view name) {
  return InvalidateEntry(directory, name, kEntryExpireOnly);
}

Status Device::DropEntry(NodeId directory, std::string_view name) {
  return InvalidateEntry(directory, name, 0);
}

Status Device::InvalidateEntry(NodeId directory, std::string_view name, uint32_t flags) {
  const InvalidateEntryOut out{
      .parent = directory, .name_bytes = static_cast<uint32_t>(name.size()), .flags = flags};
  return Notify(FUSE_NOTIFY_INVAL_ENTRY, {BytesOf(out), AsBytes(name), BytesOf('\0')});
}

Status Device::Prune(std::span<const NodeId> nodes) {
  const PruneOut out{.count = static_cast<uint32_t>(nodes.size())};
  return Notify(kNotifyPrune, {BytesOf(out), std::as_bytes(nodes)});
}

Result<BackingId> Device::OpenBacking(int fd) {
  const BackingMap map{.fd = fd};
  const BackingId backing = ioctl(fd_.get(), kIoctlBackingOpen, &map);
  if (backing <= 0) return FailErrno(errno, "register a cache file with the kernel");
  return backing;
}

void Device::CloseBacking(BackingId backing) {
  // This fails only once the connection has ended, which closes them all.
  ioctl(fd_.get(), kIoctlBackingClose, &backing);
}

}  // namespace pcache::fuse
