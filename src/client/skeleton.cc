#include "client/skeleton.h"

#include "base/hash.h"
#include "base/slash_path.h"
#include "base/text.h"

namespace pcache::client {
namespace {

constexpr Duration kSkeletonValidity = 1s;

Ino InoOfPath(std::string_view path) { return Hash64(path) >> 1 | 2; }

}  // namespace

Skeleton::Skeleton(const pb::ClusterMap& map)
    : version_(map.version()), root_{{.ino = InoOfPath("/")}, "/"} {
  directories_[root_.ref.ino];
  for (const pb::Link& link : map.links()) {
    Joint* here = &root_;
    for (const std::string_view name : Split(link.path(), '/')) {
      const std::string path = ChildPath(here->path, name);
      const Joint next{{InoOfPath(path), here->ref.ino, std::string(name)}, path};
      here = &directories_[here->ref.ino].try_emplace(next.ref.name, next).first->second;
    }
    here->ref.ino = here->ref.link = link.id();
  }
}

const Skeleton::Entries* Skeleton::EntriesOf(Ino directory) const {
  const auto found = directories_.find(directory);
  return found == directories_.end() ? nullptr : &found->second;
}

std::vector<NodeRef> Skeleton::LinksUnder(Ino directory) const {
  std::vector<NodeRef> links;
  for (std::vector<Ino> unvisited = {directory}; !unvisited.empty();) {
    const Entries* entries = EntriesOf(unvisited.back());
    unvisited.pop_back();
    if (entries == nullptr) continue;
    for (const auto& [name, joint] : *entries) {
      if (joint.ref.link != 0) {
        links.push_back(joint.ref);
      } else {
        unvisited.push_back(joint.ref.ino);
      }
    }
  }
  return links;
}

Node Skeleton::Describe(NodeRef directory) {
  return {.ref = std::move(directory),
          .attributes = {.mode = S_IFDIR | 0555, .nlink = 1},
          .valid_for = kSkeletonValidity,
          .persisted = true};
}

}  // namespace pcache::client
