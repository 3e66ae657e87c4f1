#include "fuse/handlers/tracing.h"

#include <fcntl.h>

#include <cstring>
#include <system_error>

#include "base/slash_path.h"
#include "rpc/tracer.h"

namespace pcache::fuse {
namespace {

// The bytes that come before the name in a request that has one.
std::optional<size_t> NameOffsetIn(uint32_t opcode) {
  switch (opcode) {
    case FUSE_LOOKUP:
    case FUSE_UNLINK:
    case FUSE_RMDIR:
    case FUSE_SYMLINK:
      return 0;
    case FUSE_CREATE:
      return sizeof(fuse_create_in);
    case FUSE_MKDIR:
      return sizeof(fuse_mkdir_in);
    case FUSE_MKNOD:
      return sizeof(fuse_mknod_in);
    case FUSE_LINK:
      return sizeof(fuse_link_in);
    case FUSE_RENAME:
      return sizeof(fuse_rename_in);
    case FUSE_RENAME2:
      return sizeof(fuse_rename2_in);
    default:
      return std::nullopt;
  }
}

}  // namespace

pb::TraceEvent EventOf(Session& session, Request request, std::string_view operation) {
  const uint32_t opcode = request.header().opcode;
  pb::TraceEvent event;
  event.set_operation(std::string(operation));
  event.set_caller(rpc::DescribeCaller(static_cast<pid_t>(request.header().pid)));
  event.set_path(session.nodes.PathOf(request.node()));
  if (const auto offset = NameOffsetIn(opcode); offset && request.TakeBytes(*offset)) {
    event.set_path(ChildPath(event.path(), request.TakeString().value_or("")));
  } else if (opcode == FUSE_READ || opcode == FUSE_WRITE) {
    // The two begin alike.
    const auto in = request.Take<fuse_read_in>().value_or(fuse_read_in{});
    event.set_offset(in.offset);
    event.set_length(in.size);
  }
  if (opcode != FUSE_READ && opcode != FUSE_OPEN) return event;
  const KnownNode known = session.nodes.Get(request.node()).value_or(KnownNode());
  event.set_file_size(known.told.size);
  const bool reopens_to_read =
      opcode == FUSE_OPEN && known.has_pages &&
      (request.Take<fuse_open_in>().value_or(fuse_open_in{}).flags & O_ACCMODE) == O_RDONLY;
  if (reopens_to_read) event.set_length(known.told.size);
  return event;
}

void CompleteEvent(pb::TraceEvent& event, const Request& request, const Reply& reply) {
  const uint32_t opcode = request.header().opcode;
  if (reply.error != 0) {
    event.set_error(std::generic_category().message(reply.error));
    event.clear_length();
  } else if (const auto* bytes = std::get_if<ByteView>(&reply.body)) {
    event.set_length(bytes->size());
  } else if (const auto* slice = std::get_if<FileSlice>(&reply.body)) {
    event.set_length(slice->range.length);
  } else if (opcode == FUSE_OPEN) {
    OpenOut opened;
    std::memcpy(&opened, std::get<std::string>(reply.body).data(), sizeof(opened));
    // If the kernel has the bytes, no read will come here, so the open stands for one of them all.
    if ((opened.flags & kOpenPassthrough) != 0) {
      event.set_length(event.file_size());
    } else if ((opened.flags & (FOPEN_KEEP_CACHE | FOPEN_DIRECT_IO)) != FOPEN_KEEP_CACHE) {
      event.clear_length();
    }
  }
}

}  // namespace pcache::fuse
