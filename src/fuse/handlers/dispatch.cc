#include "fuse/handlers/dispatch.h"

#include <algorithm>
#include <array>
#include <cerrno>
#include <optional>

#include "base/log.h"
#include "client/once.h"
#include "fuse/handlers/handlers.h"
#include "fuse/handlers/tracing.h"
#include "rpc/tracer.h"

namespace pcache::fuse {
namespace {

struct Operation {
  uint32_t opcode;
  std::string_view name;
  Result<Reply> (*handle)(Session&, Request&);
};

Result<Reply> Acknowledge(Session& /*session*/, Request& /*request*/) { return Reply{}; }

// isatty() asks this of every file that Python opens.
Result<Reply> RefuseIoctl(Session& /*session*/, Request& /*request*/) {
  return Reply::Errno(ENOTTY);
}

// The busiest come first.
constexpr auto kOperations = std::to_array<Operation>({
    {FUSE_READ, "read", Read},
    {FUSE_WRITE, "write", Write},
    {FUSE_LOOKUP, "look up", Lookup},
    {FUSE_GETATTR, "stat", GetAttributes},
    {FUSE_OPEN, "open", Open},
    {FUSE_RELEASE, "release", Release},
    {FUSE_IOCTL, "ioctl", RefuseIoctl},
    {FUSE_FLUSH, "close", Flush},
    {FUSE_CREATE, "create", Create},
    {FUSE_FORGET, "forget", Forget},
    {FUSE_BATCH_FORGET, "forget", BatchForget},
    {FUSE_SETATTR, "set attributes", SetAttributes},
    {FUSE_FSYNC, "fsync", Sync},
    {FUSE_FALLOCATE, "fallocate", Allocate},
    {FUSE_LSEEK, "lseek", Seek},
    {FUSE_OPENDIR, "opendir", OpenDirectory},
    {FUSE_READDIR, "readdir", ReadDirectory},
    {FUSE_READDIRPLUS, "readdir", ReadDirectory},
    {FUSE_FSYNCDIR, "fsync", SyncDirectory},
    {FUSE_RELEASEDIR, "closedir", ReleaseDirectory},
    {FUSE_MKNOD, "mknod", MakeNode},
    {FUSE_MKDIR, "mkdir", MakeDirectory},
    {FUSE_SYMLINK, "symlink", MakeSymlink},
    {FUSE_READLINK, "readlink", ReadSymlink},
    {FUSE_LINK, "link", HardLink},
    {FUSE_UNLINK, "unlink", Remove},
    {FUSE_RMDIR, "rmdir", Remove},
    {FUSE_RENAME, "rename", Rename},
    {FUSE_RENAME2, "rename", Rename},
    {FUSE_GETXATTR, "getxattr", GetXattr},
    {FUSE_LISTXATTR, "listxattr", ListXattrs},
    {FUSE_SETXATTR, "setxattr", SetXattr},
    {FUSE_REMOVEXATTR, "removexattr", RemoveXattr},
    {FUSE_GETLK, "test a lock", TestLock},
    {FUSE_SETLK, "lock", SetLock},
    {FUSE_SETLKW, "lock", SetLock},
    {FUSE_STATFS, "statfs", GetSpace},
    {FUSE_DESTROY, "unmount", Acknowledge},
});

Reply Perform(const Operation& operation, Session& session, Request& request) {
  std::optional<client::Once> once;
  if (const Progress* progress = request.progress())
    once.emplace(progress->slot, progress->sequence);
  Result<Reply> reply = operation.handle(session, request);
  if (reply) return *std::move(reply);

  // Any other errno tells the program what happened. EIO tells it nothing.
  const int error = ErrnoOf(reply.error().code);
  const LogLevel level = error == EIO ? LogLevel::kWarning : LogLevel::kDebug;
  if (LogEnabled(level)) {
    const client::NodeRef node = session.nodes.Ref(request.node()).value_or(client::NodeRef{});
    LogLine(level, fmt::format("{} at \"{}\" (inode {}): {}", operation.name, node.name, node.ino,
                               reply.error().message));
  }
  return Reply::Errno(error);
}

}  // namespace

Reply Dispatch(Session& session, Request& request) {
  const auto* const operation =
      std::ranges::find(kOperations, request.header().opcode, &Operation::opcode);
  // The kernel remembers ENOSYS and does without: it copies ranges itself, for example.
  if (operation == kOperations.end()) return Reply::Errno(ENOSYS);

  const uint32_t opcode = operation->opcode;
  if (!rpc::IsTracing() || opcode == FUSE_FORGET || opcode == FUSE_BATCH_FORGET ||
      opcode == FUSE_IOCTL) {
    return Perform(*operation, session, request);
  }
  rpc::TracedRequest traced(EventOf(session, request, operation->name));
  Reply reply = Perform(*operation, session, request);
  CompleteEvent(traced.event(), request, reply);
  return reply;
}

}  // namespace pcache::fuse
