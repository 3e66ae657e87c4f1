#include "master/meta/examine.h"

#include <algorithm>

#include "master/keys.h"
#include "master/listing/page.h"
#include "master/ops/names.h"
#include "master/persist/queue.h"
#include "master/traits.h"
#include "rpc/content.h"

namespace pcache::master {
namespace {

using keys::Table;

class Examiner {
 public:
  Examiner(Tree& tree, const store::Record& record)
      : tree_(tree), txn_(tree.txn()), record_(record), id_(keys::IdOf(record.key)) {}

  Result<std::vector<Fault>> Run() {
    if (Status examined = Dispatch(); Is(examined, Code::kCorrupt)) {
      faults_.push_back({examined.error().message});
    } else {
      PCACHE_TRY(std::move(examined));
    }
    return std::move(faults_);
  }

 private:
  Status Dispatch() {
    switch (keys::TableOf(record_.key)) {
      case Table::kEntry:
        return Row();
      case Table::kInode:
        return Inode();
      case Table::kListing:
        return Listing();
      case Table::kPage:
        return StoredPage();
      case Table::kObjectUse:
        return ObjectUse();
      case Table::kOrphan:
        return Orphan();
      case Table::kPending:
        PCACHE_TRY(Parse<pb::Pending>(record_.key, record_.value));
        return {};
      case Table::kListedTime:
      case Table::kDirectoryTime:
        PCACHE_TRY(HasItsDirectory());
        return {};
      default:
        return {};
    }
  }

  // For a record that nothing needs.
  void NoteStray(std::string detail) {
    faults_.push_back({std::move(detail),
                       [&txn = txn_, key = record_.key] {
                         txn.Delete(key);
                         return Status();
                       },
                       record_.key.size() + record_.value.size()});
  }

  void NoteMissing(std::string detail, std::string key, std::string value = {}) {
    faults_.push_back(
        {std::move(detail), [&txn = txn_, key = std::move(key), value = std::move(value)] {
           txn.Put(key, value);
           return Status();
         }});
  }

  std::string Named(const pb::Name& name) {
    const Result<std::string> key = tree_.KeyOf(name);
    return key ? PathOfKey(*key) : fmt::format("'{}' in directory {}", name.name(), name.parent());
  }

  // Whether the directory, or one above it, has been removed and is being cleared away.
  Result<bool> IsBeingPurged(Ino directory) {
    for (size_t depth = 0; depth <= kMaxDepth; ++depth) {
      const auto inode = PCACHE_TRY(tree_.GetInode(directory));
      if (!inode) return txn_.Has(keys::Of(Table::kPurge, directory));
      if (IsRoot(*inode) || inode->names().empty()) return false;
      directory = inode->names(0).parent();
    }
    return false;
  }

  Result<bool> HasItsDirectory() {
    if (PCACHE_TRY(txn_.Has(keys::Inode(id_)))) return true;
    if (!PCACHE_TRY(IsBeingPurged(id_)))
      NoteStray(fmt::format("directory {} is gone, but has left a record", id_));
    return false;
  }

  Status Row() {
    const auto row = PCACHE_TRY(Parse<pb::Entry>(record_.key, record_.value));
    const pb::Name name = NameIn(id_, keys::RestOf(record_.key));
    if (row.ino() == 0 || PCACHE_TRY(IsBeingPurged(id_))) return {};
    const auto inode = PCACHE_TRY(tree_.GetInode(row.ino()));
    if (!inode) {
      // Its removal must not be queued: the origin's object is all that is left of it.
      faults_.push_back({Named(name) + " has no inode", [&txn = txn_, key = record_.key, name] {
                           txn.Delete(key);
                           txn.Delete(keys::ListedTime(name.parent()));
                           return Status();
                         }});
      return PendingOfLostInode(row);
    }
    const auto is_this = [&](const pb::Name& each) {
      return each.parent() == id_ && each.name() == name.name();
    };
    if (std::ranges::none_of(inode->names(), is_this)) {
      faults_.push_back({Named(name) + " is not among its inode's names"});
    }
    return {};
  }

  Status PendingOfLostInode(const pb::Entry& row) {
    if (row.key().empty() || !PCACHE_TRY(GetPending(tree_, row.key()))) return {};
    faults_.push_back({PathOfKey(row.key()) + " is queued, but what was written to it is lost",
                       [&tree = tree_, key = row.key()] {
                         tree.txn().Delete(keys::Pending(tree.link().id(), key));
                         return Status();
                       }});
    return {};
  }

  Status Inode() {
    const auto inode = PCACHE_TRY(tree_.GetInode(id_));
    if (!inode || inode->ino() != id_) return Fail(Code::kCorrupt, "inode {} is damaged", id_);
    if (IsRoot(*inode)) return {};
    if (inode->names().empty() && !PCACHE_TRY(txn_.Has(keys::Of(Table::kOrphan, id_)))) {
      NoteMissing(fmt::format("inode {} has no name, and would never be collected", id_),
                  keys::Of(Table::kOrphan, id_));
      faults_.back().leaked_bytes = rpc::DataBytes(inode->content());
    }
    for (const pb::Name& name : inode->names()) PCACHE_TRY(NameOfInode(*inode, name));
    const std::string who =
        inode->names().empty() ? fmt::format("inode {}", id_) : Named(inode->names(0));
    for (const pb::Content* content : {&inode->content(), &inode->fallback()}) {
      const std::string use =
          keys::ObjectUses(tree_.link().id(), content->base().key()) + BigEndian(id_);
      if (content->base().size() > 0 && !PCACHE_TRY(txn_.Has(use))) {
        NoteMissing(who + " needs an object that nothing protects", use);
      }
      for (const BlobId blob : rpc::DirtyBlobs(*content)) {
        const std::string note = keys::BlobUses(blob) + BigEndian(id_);
        if (!PCACHE_TRY(txn_.Has(note)))
          NoteMissing(who + " has written bytes that nothing protects", note);
      }
    }
    return {};
  }

  Status NameOfInode(const pb::Inode& inode, const pb::Name& name) {
    if (PCACHE_TRY(IsBeingPurged(name.parent()))) return {};
    const Result<std::string> key = tree_.KeyOf(name);
    if (Is(key, Code::kStale)) return Fail(Code::kCorrupt, "{} is in no directory", Named(name));
    const auto row = PCACHE_TRY(txn_.Get<pb::Entry>(keys::Entry(name.parent(), name.name())));
    if (row && row->ino() != id_)
      return Fail(Code::kCorrupt, "inode {} claims to be {}", id_, Named(name));
    pb::Entry entry = row.value_or(pb::Entry());
    if (!row) {
      entry.set_ino(id_);
      if (IsDirectory(inode) && !IsOwnKey(PCACHE_TRY(key))) entry.set_key(*key + '/');
      if (IsFile(inode) && inode.content().base().key() == PCACHE_TRY(key)) {
        entry.set_key(*key);
        entry.set_version(inode.content().base().version());
      }
      NoteMissing(Named(name) + " has an inode, but no row",
                  keys::Entry(name.parent(), name.name()), entry.SerializeAsString());
    }
    if (!IsFile(inode) || !entry.version().empty() || PCACHE_TRY(HasMoves(tree_)) ||
        PCACHE_TRY(GetPending(tree_, PCACHE_TRY(key)))) {
      return {};
    }
    if (inode.content().base().key() == *key) entry.set_version(inode.content().base().version());
    faults_.push_back({Named(name) + " is not in the origin, and not queued for it",
                       [&tree = tree_, name, entry, inode] {
                         return Queue(tree).Upload(name, entry, inode, Timing::kClosed);
                       }});
    return {};
  }

  Status Listing() {
    if (!PCACHE_TRY(HasItsDirectory())) return {};
    const auto listing = PCACHE_TRY(Parse<pb::Listing>(record_.key, record_.value));
    uint64_t entries = 0;
    PCACHE_TRY(txn_.ForEach(keys::Pages(id_, listing.generation()),
                            [&](const store::Record& stored) -> Result<bool> {
                              if (const auto page = Page::Decode(stored.value))
                                entries += (*page)->count();
                              return true;
                            }));
    if (entries == listing.entries()) return {};
    pb::Inode directory = PCACHE_TRY(tree_.LoadDirectory(id_));
    // The origin has it all.
    faults_.push_back({fmt::format("the listing of {} has {} of its {} entries",
                                   PathOfKey(tree_.PrefixOf(directory).value_or("?")), entries,
                                   listing.entries()),
                       [&tree = tree_, directory]() mutable {
                         directory.set_dropped_revision(tree.txn().revision() + 1);
                         directory.set_first_birth(tree.txn().revision() + 1);
                         tree.txn().Delete(keys::Listing(directory.ino()));
                         tree.txn().Delete(keys::ListedTime(directory.ino()));
                         return tree.PutInode(directory);
                       }});
    return {};
  }

  Status StoredPage() {
    if (!PCACHE_TRY(HasItsDirectory())) return {};
    const auto listing = PCACHE_TRY(txn_.Get<pb::Listing>(keys::Listing(id_)));
    if (listing && FromBigEndian(keys::RestOf(record_.key)) < listing->generation()) {
      NoteStray(fmt::format("directory {} has a page of an earlier listing", id_));
    }
    return {};
  }

  Status ObjectUse() {
    const auto user = PCACHE_TRY(tree_.GetInode(keys::UserOf(record_.key)));
    const auto is_of = [&](const pb::Content& content) {
      return record_.key.starts_with(keys::ObjectUses(id_, content.base().key()));
    };
    if (!user || (!is_of(user->content()) && !is_of(user->fallback()))) {
      NoteStray(fmt::format("inode {} is said to need an object that it does not",
                            keys::UserOf(record_.key)));
    }
    return {};
  }

  Status Orphan() {
    const auto inode = PCACHE_TRY(tree_.GetInode(id_));
    if (inode && !inode->names().empty()) {
      NoteStray(Named(inode->names(0)) + " is to be collected, though it has a name");
    }
    return {};
  }

  Tree& tree_;
  Transaction& txn_;
  const store::Record& record_;
  const uint64_t id_;
  std::vector<Fault> faults_;
};

}  // namespace

Result<std::vector<Fault>> Examine(Tree& tree, const store::Record& record) {
  return Examiner(tree, record).Run();
}

}  // namespace pcache::master
