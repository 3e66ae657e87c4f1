#include <sys/xattr.h>

#include <cerrno>

#include "fuse/handlers/handlers.h"

namespace pcache::fuse {
namespace {

// The kernel asks for this before writes. The mount is nosuid, so it could have no effect.
constexpr std::string_view kCapabilityXattr = "security.capability";

// Storing an access control list that nothing enforces would mislead.
bool IsSupportedXattr(std::string_view name) {
  return name != kCapabilityXattr && !name.starts_with("system.");
}

// A caller with no room is asking how much it needs.
Reply SizeOrValue(uint32_t room, std::string value) {
  if (room == 0) return Reply::Of(fuse_getxattr_out{.size = static_cast<uint32_t>(value.size())});
  if (value.size() > room) return Reply::Errno(ERANGE);
  return {.body = std::move(value)};
}

client::XattrMode XattrModeOf(uint32_t flags) {
  if ((flags & XATTR_CREATE) != 0) return client::XattrMode::kCreate;
  if ((flags & XATTR_REPLACE) != 0) return client::XattrMode::kReplace;
  return client::XattrMode::kSet;
}

}  // namespace

Result<Reply> GetXattr(Session& session, Request& request) {
  const auto in = PCACHE_TRY(request.Take<fuse_getxattr_in>());
  const std::string_view name = PCACHE_TRY(request.TakeString());
  if (!IsSupportedXattr(name)) return Reply::Errno(name == kCapabilityXattr ? ENODATA : EOPNOTSUPP);
  const client::NodeRef node = PCACHE_TRY(session.nodes.Ref(request.node()));
  return SizeOrValue(in.size, PCACHE_TRY(session.client.GetXattr(node, name)));
}

Result<Reply> ListXattrs(Session& session, Request& request) {
  const auto in = PCACHE_TRY(request.Take<fuse_getxattr_in>());
  const client::NodeRef node = PCACHE_TRY(session.nodes.Ref(request.node()));
  const std::vector<std::string> names = PCACHE_TRY(session.client.ListXattrs(node));
  std::string list;
  for (const std::string& name : names) {
    // The kernel guards their values, but leaves their names to us.
    if (name.starts_with("trusted.") && request.header().uid != 0) continue;
    list.append(name).push_back('\0');
  }
  return SizeOrValue(in.size, std::move(list));
}

Result<Reply> SetXattr(Session& session, Request& request) {
  const auto in = PCACHE_TRY(request.Take<SetXattrIn>());
  const std::string_view name = PCACHE_TRY(request.TakeString());
  const ByteView value = PCACHE_TRY(request.TakeBytes(in.size));
  if (!IsSupportedXattr(name)) return Reply::Errno(EOPNOTSUPP);
  const client::NodeRef node = PCACHE_TRY(session.nodes.Ref(request.node()));
  const Edit edit(session, request.node());
  const Status set = session.client.SetXattr(node, name, AsText(value), XattrModeOf(in.flags));
  if (Is(set, Code::kTooLarge)) return Reply::Errno(ENOSPC);  // As on ext4.
  PCACHE_TRY(set);
  session.nodes.ExpireTimes(request.node());
  return Reply{};
}

Result<Reply> RemoveXattr(Session& session, Request& request) {
  const std::string_view name = PCACHE_TRY(request.TakeString());
  if (!IsSupportedXattr(name)) return Reply::Errno(EOPNOTSUPP);
  const client::NodeRef node = PCACHE_TRY(session.nodes.Ref(request.node()));
  const Edit edit(session, request.node());
  PCACHE_TRY(session.client.RemoveXattr(node, name));
  session.nodes.ExpireTimes(request.node());
  return Reply{};
}

}  // namespace pcache::fuse
