#include "client/datasets/version_nodes.h"

#include "client/datasets/files.h"

namespace pcache::client {
namespace {

constexpr dataset::Entry kTopEntry{.is_directory = true, .index = dataset::kTopDirectory};
constexpr size_t kEntriesPerVersionPage = 1000;
// They never change, and every path to them goes through a name that is checked.
constexpr Duration kVersionNodeLifetime = 24h;

}  // namespace

std::optional<dataset::Entry> EntryOfInode(uint64_t version_id, Ino ino) {
  const uint64_t within = (ino - dataset::InodeNumberOf(version_id, kTopEntry)) << 1 >> 1;
  const dataset::Entry entry{.is_directory = within % 2 == 0, .index = within / 2};
  if (dataset::InodeNumberOf(version_id, entry) != ino) return std::nullopt;
  return entry;
}

void SetTimes(Attributes& attributes, int64_t nanoseconds) {
  const int64_t second = Duration(1s).count();
  nanoseconds = std::max<int64_t>(nanoseconds, 0);
  const timespec time{.tv_sec = nanoseconds / second, .tv_nsec = nanoseconds % second};
  attributes.atime = attributes.mtime = attributes.ctime = time;
}

std::optional<VersionNode> VersionNode::Of(Catalog& catalog, const NodeRef& ref) {
  const std::optional<dataset::Entry> entry = EntryOfInode(ref.link, ref.ino);
  const Catalog::Summary* version = entry ? catalog.Find(ref.link) : nullptr;
  if (version == nullptr) return std::nullopt;
  return VersionNode(catalog, *version, *entry, ref);
}

Node VersionNode::DescribeTop(const Catalog::Summary& version, Ino parent) {
  Node top{.ref = {.ino = dataset::InodeNumberOf(version.id, kTopEntry),
                   .parent = parent,
                   .name = fmt::format("v{}", version.number),
                   .link = version.id},
           .attributes = AttributesOf(version.id, version.top, 0),
           .valid_for = kVersionNodeLifetime,
           .persisted = true};
  SetTimes(top.attributes, version.created_ns);
  return top;
}

Result<Node> VersionNode::Describe(const dataset::Manifest& manifest, dataset::Entry entry,
                                   Ino parent, std::string name) const {
  Node node{.ref = {.ino = dataset::InodeNumberOf(version_.id, entry),
                    .parent = parent,
                    .name = std::move(name),
                    .link = version_.id},
            .valid_for = kVersionNodeLifetime,
            .persisted = true};
  if (entry.is_directory) {
    const dataset::Directory directory = PCACHE_TRY(manifest.GetDirectory(entry.index));
    node.attributes = AttributesOf(version_.id, directory.traits, 0);
  } else {
    node.attributes = AttributesOf(version_.id, PCACHE_TRY(manifest.GetFile(entry.index)));
  }
  return node;
}

Status VersionNode::CheckDirectory() const {
  if (entry_.is_directory) return {};
  return Fail(Code::kNotDirectory, "'{}' is not a directory", ref_.name);
}

Result<Node> VersionNode::Get() const {
  if (entry_ == kTopEntry) return DescribeTop(version_, ref_.parent);
  const auto reader = PCACHE_TRY(catalog_.Open(version_));
  return Describe(reader->manifest(), entry_, ref_.parent, ref_.name);
}

Result<Node> VersionNode::Lookup(std::string_view name) const {
  PCACHE_TRY(CheckDirectory());
  const auto reader = PCACHE_TRY(catalog_.Open(version_));
  const auto entry = PCACHE_TRY(reader->manifest().Lookup(entry_.index, name));
  if (!entry) return Fail(Code::kNotFound, "'{}' does not exist", name);
  return Describe(reader->manifest(), *entry, ref_.ino, std::string(name));
}

Result<DirectoryPage> VersionNode::List(std::string_view after) const {
  PCACHE_TRY(CheckDirectory());
  const auto reader = PCACHE_TRY(catalog_.Open(version_));
  const dataset::Manifest& manifest = reader->manifest();
  auto children = PCACHE_TRY(manifest.List(entry_.index, after, kEntriesPerVersionPage + 1));
  DirectoryPage page{.more = children.size() > kEntriesPerVersionPage};
  if (page.more) children.pop_back();
  page.nodes.reserve(children.size());
  for (dataset::Child& child : children) {
    page.nodes.push_back(
        PCACHE_TRY(Describe(manifest, child.entry, ref_.ino, std::move(child.name))));
  }
  return page;
}

Result<std::string> VersionNode::ReadLink() const {
  if (!entry_.is_directory) {
    const auto reader = PCACHE_TRY(catalog_.Open(version_));
    dataset::File file = PCACHE_TRY(reader->manifest().GetFile(entry_.index));
    if (S_ISLNK(file.traits.mode)) return std::move(file.link_target);
  }
  return Fail(Code::kInvalid, "'{}' is not a symbolic link", ref_.name);
}

}  // namespace pcache::client
