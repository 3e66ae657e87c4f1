#include "client/datasets/tree_nodes.h"

#include "client/datasets/files.h"
#include "client/datasets/version_nodes.h"
#include "dataset/names.h"

namespace pcache::client {

TreeNodes::TreeNodes(Client& client, const TreeOptions& options)
    : catalog_(client, options), outer_(catalog_, client.root().ino) {}

bool TreeNodes::Has(const NodeRef& ref) {
  return OuterNodes::Has(ref) || VersionNode::Of(catalog_, ref).has_value();
}

Result<Node> TreeNodes::Get(const NodeRef& ref) {
  const auto inner = VersionNode::Of(catalog_, ref);
  return inner ? inner->Get() : outer_.Get(ref);
}

Result<Node> TreeNodes::Lookup(const NodeRef& directory, std::string_view name) {
  const auto inner = VersionNode::Of(catalog_, directory);
  if (!inner) return outer_.Lookup(directory, name);
  Result<Node> node = inner->Lookup(name);
  const bool is_top = inner->entry().is_directory && inner->entry().index == dataset::kTopDirectory;
  if (node || !is_top || name != dataset::kOwnPacksName) return node;
  return outer_.OwnPacksOf(inner->version(), directory.ino);
}

Result<DirectoryPage> TreeNodes::List(const NodeRef& directory, std::string_view after) {
  const auto inner = VersionNode::Of(catalog_, directory);
  return inner ? inner->List(after) : outer_.List(directory, after);
}

Result<std::string> TreeNodes::ReadLink(const NodeRef& ref) {
  const auto inner = VersionNode::Of(catalog_, ref);
  return inner ? inner->ReadLink() : outer_.ReadLink(ref);
}

Result<std::string> TreeNodes::GetXattr(const NodeRef& ref, std::string_view name) {
  if (name == dataset::kLocalAttribute && OuterNodes::Has(ref)) {
    if (const auto stored = PCACHE_TRY(outer_.FindStored(ref))) {
      const ObjectRange whole{.object = stored->object};
      const auto here = stored->reader->supply().AreHere({&whole, 1});
      if (Is(here, Code::kUnreachable)) return "0";
      return PCACHE_TRY(here).front() ? "1" : "0";
    }
  }
  return Fail(Code::kNoAttribute, "'{}' is not set", name);
}

Result<std::unique_ptr<File>> TreeNodes::Open(const NodeRef& ref) {
  if (const auto inner = VersionNode::Of(catalog_, ref)) {
    if (!inner->entry().is_directory) {
      const auto reader = PCACHE_TRY(catalog_.Open(inner->version()));
      return OpenVersionFile(*reader, inner->entry().index, Hold(ref.ino, reader));
    }
  } else if (const auto stored = PCACHE_TRY(outer_.FindStored(ref))) {
    return OpenStoredObject(*stored->reader, stored->object, stored->attributes,
                            Hold(ref.ino, stored->reader));
  }
  return Fail(Code::kIsDirectory, "'{}' is not a regular file", ref.name);
}

std::shared_ptr<const void> TreeNodes::Hold(Ino ino, std::shared_ptr<VersionReader> reader) {
  const std::scoped_lock lock(mutex_);
  open_.insert(ino);
  return {nullptr, [this, ino, reader = std::move(reader)](const void* /*nothing*/) {
            const std::scoped_lock closing(mutex_);
            open_.erase(open_.find(ino));
          }};
}

bool TreeNodes::IsOpen(Ino ino) {
  const std::scoped_lock lock(mutex_);
  return open_.contains(ino);
}

Result<TreeNodes::Bytes> TreeNodes::BytesOf(const NodeRef& file) {
  if (const auto inner = VersionNode::Of(catalog_, file)) {
    if (inner->entry().is_directory) return Bytes();
    const auto reader = PCACHE_TRY(catalog_.Open(inner->version()));
    const dataset::Location location = PCACHE_TRY(reader->manifest().Locate(inner->entry().index));
    if (location.size == 0) return Bytes();
    return Bytes{reader, {location.object, {location.offset, location.size}}};
  }
  const auto stored = PCACHE_TRY(outer_.FindStored(file));
  if (!stored) return Bytes();
  return Bytes{stored->reader, {stored->object, {0, stored->attributes.size}}};
}

Status TreeNodes::Measure(std::span<const NodeRef>& files, std::vector<Residency>& measured) {
  std::shared_ptr<VersionReader> reader;
  std::vector<ObjectRange> ranges;
  std::vector<size_t> places;
  for (; !files.empty() && Has(files.front()); files = files.subspan(1)) {
    const Bytes bytes = PCACHE_TRY(BytesOf(files.front()));
    if (bytes.reader) {
      if (reader && reader != bytes.reader) break;
      reader = bytes.reader;
      ranges.push_back(bytes.where);
      places.push_back(measured.size());
    }
    measured.emplace_back();
  }
  if (!reader) return {};
  const std::vector<Residency> found = PCACHE_TRY(reader->supply().Measure(ranges));
  for (size_t i = 0; i < found.size(); ++i) measured[places[i]] = found[i];
  return {};
}

Status TreeNodes::Warm(const NodeRef& file, ByteRange range, uint32_t replicas) {
  const Bytes bytes = PCACHE_TRY(BytesOf(file));
  const ByteRange all = bytes.where.range;
  if (!bytes.reader || range.offset >= all.length) return {};
  const ObjectRange wanted{
      bytes.where.object,
      {all.offset + range.offset, std::min(range.length, all.length - range.offset)}};
  return bytes.reader->supply().Warm({&wanted, 1}, replicas);
}

Result<uint64_t> TreeNodes::Evict(const NodeRef& file) {
  const Bytes bytes = PCACHE_TRY(BytesOf(file));
  return bytes.reader ? bytes.reader->supply().Evict(bytes.where.object) : 0;
}

Status TreeNodes::SetPinned(const NodeRef& file, bool pinned, uint32_t replicas) {
  const Bytes bytes = PCACHE_TRY(BytesOf(file));
  if (!bytes.reader) return {};
  return bytes.reader->supply().SetPinned(bytes.where.object, pinned, replicas);
}

}  // namespace pcache::client
