#include "client/datasets/audience.h"

#include <unistd.h>

#include <algorithm>

#include "base/slash_path.h"
#include "base/text.h"

namespace pcache::client {
namespace {

dataset::Traits OnlyThisUser() {
  return {.mode = S_IFDIR | S_IRWXU, .uid = geteuid(), .gid = getegid()};
}

// Narrows `audience` to those whom `directory` admits too.
void Narrow(dataset::Traits& audience, const Attributes& directory) {
  if (AdmitsEveryone(directory.mode)) return;
  const bool first = AdmitsEveryone(audience.mode);
  const bool group =
      (audience.mode & directory.mode & S_IXGRP) != 0 && (first || audience.gid == directory.gid);
  audience = {.mode = S_IFDIR | S_IRWXU | (group ? S_IRGRP | S_IXGRP : 0U),
              .uid = first || audience.uid == directory.uid ? directory.uid : geteuid(),
              .gid = directory.gid};
}

}  // namespace

dataset::Traits OpenToAll() { return {.mode = S_IFDIR | 0755, .uid = geteuid(), .gid = getegid()}; }

bool AdmitsEveryone(uint32_t mode) { return (mode & S_IXGRP) != 0 && (mode & S_IXOTH) != 0; }

Result<dataset::Traits> AudienceOf(Client& client, std::string_view root,
                                   const std::set<std::string>& sources) {
  dataset::Traits audience = OpenToAll();
  for (const std::string& source : sources) {
    if (!IsAtOrUnder(source, root)) return OnlyThisUser();
    const std::vector<std::string_view> names = Split(PathBelow(source, root), '/');
    NodeRef here = client.root();
    for (size_t i = 0; i < names.size(); ++i) {
      Result<Node> found = client.Lookup(here, names[i]);
      const bool last = i + 1 == names.size();
      // A source is often deleted once it is folded, and the version has its mode. But nothing
      // records whom a directory above it used to admit.
      if (Is(found, Code::kNotFound) && last) break;
      if (Is(found, Code::kNotFound)) return OnlyThisUser();
      const Node node = PCACHE_TRY(std::move(found));
      if (!node.is_directory() && !(last && node.is_file())) return OnlyThisUser();
      if (node.is_directory()) Narrow(audience, node.attributes);
      here = node.ref;
    }
  }
  return audience;
}

}  // namespace pcache::client
