#include "master/traits.h"

#include "base/limits.h"

namespace pcache::master {
namespace {

uint32_t UsualMode(const pb::Link& link, uint32_t type) {
  return type | ((type == S_IFDIR ? 0777U : 0666U) & ~link.umask());
}

}  // namespace

pb::Traits UsualTraits(const pb::Link& link, uint32_t type) {
  pb::Traits traits;
  traits.set_mode(UsualMode(link, type));
  traits.set_uid(link.uid());
  traits.set_gid(link.gid());
  return traits;
}

bool AreUsual(const pb::Link& link, const pb::Traits& traits) {
  return (traits.mode() == UsualMode(link, S_IFREG) || traits.mode() == UsualMode(link, S_IFDIR)) &&
         traits.uid() == link.uid() && traits.gid() == link.gid() && traits.xattrs().empty() &&
         !AreTiedToBytes(traits) && !traits.guarded() && !traits.has_trashed();
}

void ChooseMode(pb::Traits& traits, uint32_t mode) {
  const uint32_t open_to_all = S_ISDIR(mode) ? 0055 : 0044;
  traits.set_mode(mode);
  traits.set_guarded((mode & open_to_all) != open_to_all);
}

Status CheckName(std::string_view name) {
  if (name.size() > kMaxNameBytes) {
    return Fail(Code::kNameTooLong, "a name may have {} bytes, not {}", kMaxNameBytes, name.size());
  }
  if (name.empty() || name == "." || name == ".." || name.contains('/') || name.contains('\0')) {
    return Fail(Code::kInvalid, "'{}' cannot be a name", name);
  }
  return {};
}

}  // namespace pcache::master
