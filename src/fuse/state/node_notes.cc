// How the node table is kept in the estate.
#include "client/snapshot.h"
#include "fuse/state/node_table.h"

namespace pcache::fuse {

void NodeTable::Keep(NodeId id, const KnownNode& node) {
  if (estate_ == nullptr || id == kRootNode || node.lookups == 0) return;
  draft_.Clear();
  draft_.set_id(id);
  draft_.set_ino(node.ref.ino);
  draft_.set_parent(node.ref.parent);
  draft_.set_name(node.ref.name);
  draft_.set_link(node.ref.link);
  for (const Entry& entry : node.entries) {
    pb::NodeNote::Entry& added = *draft_.add_entries();
    added.set_directory(entry.directory);
    if (entry.name != node.ref.name) added.set_name(entry.name);
  }
  draft_.set_lookups(node.lookups);
  draft_.set_retired(node.retired);
  draft_.set_replaced(node.replaced);
  draft_.set_backing(node.backing);
  draft_.set_backing_version(node.backing_version);
  draft_.set_outside_version(node.outside_version);
  draft_.set_pages_version(node.pages_version);
  draft_.set_mode(node.told.mode);
  draft_.set_uid(node.told.uid);
  draft_.set_gid(node.told.gid);
  draft_.set_nlink(node.told.nlink);
  draft_.set_size(node.told.size);
  draft_.set_size_below(static_cast<int64_t>(node.told.size - node.size.least()));
  draft_.set_size_above(static_cast<int64_t>(node.size.most() - node.told.size));
  draft_.set_data_version(node.told.data_version);
  draft_.set_mtime_ns(client::SinceEpochNs(node.told.mtime));
  notes_.try_emplace(id, estate_, Estate::Kind::kNode).first->second.Write(draft_);
}

void NodeTable::Inherit() {
  for (auto& [note, kept] : estate_->Inherit<pb::NodeNote>(Estate::Kind::kNode)) {
    const timespec time = client::ToTimespec(kept.mtime_ns());
    KnownNode& node = nodes_[kept.id()] = {
        .ref = {.ino = kept.ino(),
                .parent = kept.parent(),
                .name = kept.name(),
                .link = kept.link()},
        .lookups = kept.lookups(),
        .told = {.mode = kept.mode(),
                 .uid = kept.uid(),
                 .gid = kept.gid(),
                 .nlink = kept.nlink(),
                 .size = kept.size(),
                 .data_bytes = kept.size(),
                 .atime = time,
                 .mtime = time,
                 .ctime = time,
                 .data_version = kept.data_version()},
        .size = {kept.size() - kept.size_below(), kept.size() + kept.size_above()},
        .outside_version = kept.outside_version(),
        .pages_version = kept.pages_version(),
        .backing_version = kept.backing_version(),
        .backing = kept.backing(),
        .has_pages = true,
        .retired = kept.retired(),
        .replaced = kept.replaced()};
    if (!node.retired) current_[node.ref.ino] = kept.id();
    for (const pb::NodeNote::Entry& each : kept.entries()) {
      Entry entry{.directory = each.directory(),
                  .name = each.name().empty() ? kept.name() : each.name()};
      if (!entries_.emplace(entry, kept.id()).second) continue;
      name_bytes_ += entry.name.size();
      node.entries.push_back(std::move(entry));
    }
    notes_.emplace(kept.id(), std::move(note));
  }
}

}  // namespace pcache::fuse
