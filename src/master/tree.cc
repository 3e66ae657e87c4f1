#include "master/tree.h"

#include "master/keys.h"
#include "master/listing/lister.h"
#include "master/persist/queue.h"
#include "rpc/content.h"

namespace pcache::master {
namespace {

using Depend = Transaction::Depend;

// How soon to ask again about a listing that is being replaced.
constexpr int64_t kBrieflyNs = Duration(1s).count();

std::set<std::string> ObjectsUsedBy(const pb::Inode& inode) {
  std::set<std::string> used;
  for (const pb::Content* content : {&inode.content(), &inode.fallback()}) {
    if (content->base().size() > 0) used.insert(content->base().key());
  }
  return used;
}

std::set<BlobId> DirtyBlobsUsedBy(const pb::Inode& inode) {
  std::set<BlobId> used = rpc::DirtyBlobs(inode.content());
  used.merge(rpc::DirtyBlobs(inode.fallback()));
  return used;
}

std::unexpected<Error> Gone(std::string_view name) {
  return Fail(Code::kStale, "'{}' was removed or replaced", name);
}

}  // namespace

Result<std::optional<pb::Inode>> Tree::GetInode(Ino ino, Depend depend) {
  auto inode = PCACHE_TRY(txn_.Get<pb::Inode>(keys::Inode(ino), depend));
  if (inode && inode->usual_traits()) {
    *inode->mutable_traits() = UsualTraits(link(), inode->traits().mode());
    inode->clear_usual_traits();
  }
  return inode;
}

Result<Child> Tree::Load(const pb::NodeRef& ref, Freshness freshness) {
  if (auto inode = PCACHE_TRY(GetInode(ref.ino()))) {
    Child child{.inode = std::move(*inode)};
    if (child.inode.names().empty() || IsRoot(child.inode)) return child;
    const pb::Name& name = child.inode.names(0);
    child.name = name.name();
    child.entry = PCACHE_TRY(txn_.Get<pb::Entry>(keys::Entry(name.parent(), name.name())))
                      .value_or(pb::Entry());
    if (freshness == Freshness::kFresh) {
      PCACHE_TRY(ListingOf(PCACHE_TRY(LoadDirectory(name.parent())), freshness));
    }
    return child;
  }
  const auto parent = PCACHE_TRY(GetInode(ref.parent()));
  if (!parent || !IsDirectory(*parent) || !CheckName(ref.name())) return Gone(ref.name());
  auto child = PCACHE_TRY(Find(*parent, ref.name(), freshness));
  if (!child || child->inode.ino() != ref.ino()) return Gone(ref.name());
  if (IsDirectory(child->inode)) return Send({Errand::Kind::kRecord, child->inode});
  return std::move(*child);
}

Result<pb::Inode> Tree::LoadDirectory(const pb::NodeRef& ref) {
  auto inode = PCACHE_TRY(GetInode(ref.ino()));
  if (!inode) inode = PCACHE_TRY(Load(ref, Freshness::kAny)).inode;
  if (!IsDirectory(*inode)) return Fail(Code::kNotDirectory, "'{}' is not a directory", ref.name());
  return std::move(*inode);
}

Result<pb::Inode> Tree::LoadDirectory(Ino ino) {
  auto inode = PCACHE_TRY(GetInode(ino, Depend::kNo));
  if (!inode) return Fail(Code::kStale, "the directory was removed");
  return std::move(*inode);
}

Result<std::optional<pb::Listing>> Tree::ListingOf(const pb::Inode& directory,
                                                   Freshness freshness) {
  const Ino ino = directory.ino();
  auto listing =
      directory.has_source() ? PCACHE_TRY(txn_.Get<pb::Listing>(keys::Listing(ino))) : std::nullopt;
  if (!listing || freshness == Freshness::kAny) return listing;

  const int64_t age_ns = now_ns_ - PCACHE_TRY(txn_.GetNumber(keys::ListedTime(ino)));
  const int64_t refresh_ns = link().refresh_ns();
  // A listing in use is replaced ahead of its time, so that readers seldom wait for the origin.
  const int64_t ahead_ns = refresh_ns - (refresh_ns / 4);
  if (age_ns >= 0 && age_ns < ahead_ns) {
    valid_ns_ = std::min(valid_ns_, ahead_ns - age_ns);
  } else if (age_ns >= 0 && age_ns < refresh_ns) {
    context_.lister->StartListing(directory);
    valid_ns_ = std::min({valid_ns_, refresh_ns - age_ns, kBrieflyNs});
  } else if (findings_.relisted.contains(ino)) {
    valid_ns_ = std::min(valid_ns_, kBrieflyNs);
  } else {
    return Send({Errand::Kind::kRelist, directory});
  }
  return listing;
}

Result<std::optional<Child>> Tree::Find(const pb::Inode& directory, std::string_view name,
                                        Freshness freshness) {
  if (IsRoot(directory) && name == kOwnDirectory) return std::nullopt;
  const auto listing = PCACHE_TRY(ListingOf(directory, freshness));
  if (auto row = PCACHE_TRY(txn_.Get<pb::Entry>(keys::Entry(directory.ino(), name)))) {
    if (row->ino() == 0) return std::nullopt;
    return PCACHE_TRY(FromRow(name, std::move(*row), Depend::kYes));
  }
  if (!directory.has_source()) return std::nullopt;

  std::optional<Listed> listed;
  if (listing) {
    listed = PCACHE_TRY(FindListed(txn_, context_.pages, directory.ino(), *listing, name));
  } else {
    const auto probed = findings_.probed.find({directory.ino(), std::string(name)});
    if (probed == findings_.probed.end()) {
      return Send({Errand::Kind::kList, directory, std::string(name)});
    }
    listed = probed->second;
    if (listed) listed->birth = directory.first_birth();
  }
  if (!listed) return std::nullopt;
  return PCACHE_TRY(FromListed(directory, *listed));
}

Result<std::optional<Child>> Tree::FindRow(Ino directory, std::string_view name, Depend depend) {
  auto row = PCACHE_TRY(txn_.Get<pb::Entry>(keys::Entry(directory, name), depend));
  if (!row || row->ino() == 0) return std::nullopt;
  return PCACHE_TRY(FromRow(name, std::move(*row), depend));
}

Result<std::optional<Child>> Tree::FindAt(std::string_view key) {
  std::optional<Child> found = Child{.inode = PCACHE_TRY(LoadDirectory(link().id()))};
  for (const std::string_view name : Split(key, '/')) {
    if (!found || !IsDirectory(found->inode)) return std::nullopt;
    const pb::Inode directory = std::move(found->inode);
    found = IsRoot(directory) && name == kOwnDirectory
                ? PCACHE_TRY(FindRow(directory.ino(), name))
                : PCACHE_TRY(Find(directory, name, Freshness::kAny));
    if (found && found->folded && IsDirectory(found->inode)) {
      return Send({Errand::Kind::kRecord, found->inode});
    }
  }
  return found;
}

Result<std::optional<Child>> Tree::FindRowAt(std::string_view key) {
  PCACHE_TRY(txn_.Has(keys::PathEpoch(link().id())));
  const std::vector<std::string_view> names = Split(key, '/');
  if (names.empty()) return Child{.inode = PCACHE_TRY(LoadDirectory(link().id()))};
  Ino directory = link().id();
  for (const std::string_view name : std::span(names).first(names.size() - 1)) {
    const auto row = PCACHE_TRY(txn_.Get<pb::Entry>(keys::Entry(directory, name), Depend::kNo));
    if (!row || row->ino() == 0) return std::nullopt;
    directory = row->ino();
  }
  return FindRow(directory, names.back());
}

Status Tree::ForEachChild(const pb::Inode& directory, std::string_view after, Freshness freshness,
                          const Visitor& visit) {
  const auto listing = PCACHE_TRY(ListingOf(directory, freshness));
  if (!listing && directory.has_source()) return Send({Errand::Kind::kList, directory});
  DirectoryCursor cursor(txn_, context_.pages, directory.ino(), listing,
                         keys::After(std::string(after)));
  while (auto item = PCACHE_TRY(cursor.Next())) {
    if (item->row && item->row->ino() == 0) continue;
    if (IsRoot(directory) && item->name == kOwnDirectory) continue;
    Child child = item->row ? PCACHE_TRY(FromRow(item->name, std::move(*item->row), Depend::kNo))
                            : PCACHE_TRY(FromListed(directory, item->listed.value()));
    if (!PCACHE_TRY(visit(child))) break;
  }
  return {};
}

Result<Child> Tree::FromRow(std::string_view name, pb::Entry entry, Depend depend) {
  auto inode = PCACHE_TRY(GetInode(entry.ino(), depend));
  if (!inode) return Fail(Code::kCorrupt, "the store has a row for '{}' but no inode", name);
  return Child{std::string(name), std::move(entry), std::move(*inode)};
}

Result<Child> Tree::FromListed(const pb::Inode& directory, const Listed& listed) const {
  Child child{listed.name, {}, PCACHE_TRY(Unfold(link(), directory, listed)), true};
  child.entry.set_ino(child.inode.ino());
  if (listed.type == S_IFDIR) child.entry.set_key(child.inode.source());
  if (!listed.version.empty()) {
    child.entry.set_key(directory.source() + listed.name);
    child.entry.set_version(listed.version);
  }
  return child;
}

Result<std::string> Tree::PrefixOf(const pb::Inode& directory) {
  if (IsRoot(directory)) return std::string();
  if (const auto known = prefixes_.find(directory.ino()); known != prefixes_.end()) {
    return known->second;
  }
  PCACHE_TRY(txn_.Has(keys::PathEpoch(link().id())));
  std::string prefix;
  for (pb::Inode step = directory; !IsRoot(step);) {
    prefix.insert(0, step.names(0).name() + '/');
    step = PCACHE_TRY(LoadDirectory(step.names(0).parent()));
  }
  return prefixes_[directory.ino()] = prefix;
}

Result<std::string> Tree::KeyOf(const pb::Name& name) {
  if (name.parent() == 0) return std::string();
  return PCACHE_TRY(PrefixOf(PCACHE_TRY(LoadDirectory(name.parent())))) + name.name();
}

Status Tree::PutInode(const pb::Inode& inode) {
  const auto before = PCACHE_TRY(GetInode(inode.ino()));
  PCACHE_TRY(UpdateUses(inode.ino(), before.value_or(pb::Inode()), inode));
  pb::Inode stored = inode;
  if (AreUsual(link(), inode.traits())) {
    stored.clear_traits();
    stored.mutable_traits()->set_mode(inode.traits().mode() & S_IFMT);
    stored.set_usual_traits(true);
  }
  txn_.Put(keys::Inode(inode.ino()), stored);
  return {};
}

Status Tree::DeleteInode(Ino ino) {
  if (const auto before = PCACHE_TRY(GetInode(ino))) {
    PCACHE_TRY(UpdateUses(ino, *before, pb::Inode()));
  }
  txn_.Delete(keys::Inode(ino));
  return {};
}

Status Tree::UpdateUses(Ino ino, const pb::Inode& before, const pb::Inode& after) {
  const std::set<std::string> used = ObjectsUsedBy(before);
  const std::set<std::string> uses = ObjectsUsedBy(after);
  for (const std::string& key : uses) {
    if (!used.contains(key)) txn_.Put(keys::ObjectUses(link().id(), key) + BigEndian(ino));
  }
  for (const std::string& key : used) {
    if (uses.contains(key)) continue;
    txn_.Delete(keys::ObjectUses(link().id(), key) + BigEndian(ino));
    if (IsPreservedKey(key)) PCACHE_TRY(Queue(*this).Remove(key));
  }
  // Thousands of blobs may become clean at once, so their notes are removed later, one by one.
  const std::set<BlobId> noted = DirtyBlobsUsedBy(before);
  for (const BlobId blob : DirtyBlobsUsedBy(after)) {
    if (!noted.contains(blob)) txn_.Put(keys::BlobUses(blob) + BigEndian(ino));
  }
  return {};
}

void Tree::PutRow(Ino directory, std::string_view name, const pb::Entry& entry) {
  txn_.Put(keys::Entry(directory, name), entry);
  // Every key costs each member of etcd, and a fold needs this time only roughly.
  const std::string note = keys::Of(keys::Table::kFoldable, directory);
  const int64_t age_ns = now_ns_ - txn_.GetNumber(note).value_or(0);
  if (age_ns < 0 || age_ns >= kBrieflyNs) txn_.PutNumber(note, now_ns_);
}

Status Tree::Save(Child& child) {
  if (std::exchange(child.folded, false)) {
    PutRow(child.inode.names(0).parent(), child.name, child.entry);
  }
  return PutInode(child.inode);
}

Result<pb::Node> Tree::Describe(Child child) {
  pb::Inode& inode = child.inode;
  if (IsDirectory(inode) && !child.folded) {
    if (const int64_t changed_ns = PCACHE_TRY(txn_.GetNumber(keys::DirectoryTime(inode.ino())))) {
      inode.set_mtime_ns(changed_ns);
      inode.set_ctime_ns(std::max(changed_ns, inode.ctime_ns()));
    }
  }
  inode.clear_fallback();
  pb::Node node;
  node.set_name(std::move(child.name));
  *node.mutable_inode() = std::move(inode);
  return node;
}

std::unexpected<Error> Tree::Send(Errand errand) {
  errand_ = std::move(errand);
  return Fail(Code::kUnavailable, "the origin must be asked first");
}

std::string PathOfKey(std::string_view key) {
  if (key.ends_with('\0')) key.remove_suffix(1);
  if (key.ends_with('/')) key.remove_suffix(1);
  return '/' + std::string(key);
}

}  // namespace pcache::master
