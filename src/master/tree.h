#pragma once

#include <functional>
#include <map>
#include <optional>
#include <set>
#include <vector>

#include "master/context.h"
#include "master/listing/cursor.h"
#include "master/traits.h"
#include "master/transaction.h"
#include "proto/master.pb.h"

namespace pcache::master {

// What a name means. A folded one has no records yet; saving it gives it some.
struct Child {
  std::string name;
  pb::Entry entry;
  pb::Inode inode;
  bool folded = false;
};

// Whether a listing older than the link's refresh time will do.
enum class Freshness : bool { kAny, kFresh };

// Something that a transaction cannot do for itself, since it must never wait for the origin.
struct Errand {
  enum class Kind : uint8_t {
    kRecord,  // Give this folded directory its records.
    kList,    // It has no listing. An answer for `name` alone will do, if there is one.
    kRelist,  // Its listing is too old.
  };
  Kind kind;
  pb::Inode directory;
  std::string name;
};

// What errands have found out for one operation.
struct Findings {
  std::set<Ino> relisted;  // Directories whose listing will do, however old.
  std::map<std::pair<Ino, std::string>, std::optional<Listed>> probed;
};

// A change at one name, for the link's rules to judge.
struct Impact {
  pb::Name name;
  int64_t bytes = 0;
  int64_t files = 0;
  bool accepted = false;  // Its writer has been told that it succeeded, so no quota refuses it.
};

// The namespace as one transaction sees it: listings overlaid by rows.
// A method that needs an errand fails; Transact then runs the errand and starts again.
class Tree {
 public:
  Tree(Context& context, Transaction& txn, const Findings& findings)
      : context_(context), txn_(txn), findings_(findings), now_ns_(context.clock.NowNs()) {}

  [[nodiscard]] Context& context() { return context_; }
  [[nodiscard]] Transaction& txn() { return txn_; }
  [[nodiscard]] const pb::Link& link() const { return context_.link; }
  [[nodiscard]] int64_t now_ns() const { return now_ns_; }
  // How long the listings consulted so far stay good.
  [[nodiscard]] int64_t valid_ns() const { return std::min(valid_ns_, link().refresh_ns()); }
  [[nodiscard]] const std::optional<Errand>& errand() const { return errand_; }

  [[nodiscard]] Result<std::optional<pb::Inode>> GetInode(
      Ino ino, Transaction::Depend depend = Transaction::Depend::kYes);

  // These fail with kStale if the node is gone. A directory always comes back with records.
  [[nodiscard]] Result<Child> Load(const pb::NodeRef& ref, Freshness freshness);
  [[nodiscard]] Result<pb::Inode> LoadDirectory(const pb::NodeRef& ref);
  [[nodiscard]] Result<pb::Inode> LoadDirectory(Ino ino);

  // This and ForEachChild leave out kOwnDirectory.
  [[nodiscard]] Result<std::optional<Child>> Find(const pb::Inode& directory, std::string_view name,
                                                  Freshness freshness);
  [[nodiscard]] Result<std::optional<Child>> FindRow(
      Ino directory, std::string_view name, Transaction::Depend depend = Transaction::Depend::kYes);
  // The node whose path is this origin key, row or not. A directory comes back with records.
  [[nodiscard]] Result<std::optional<Child>> FindAt(std::string_view key);
  // The node whose path is this origin key, if it has a row, as all that are queued do.
  [[nodiscard]] Result<std::optional<Child>> FindRowAt(std::string_view key);

  // Visits the children after the name `after` while `visit` returns true. Depends on the listing,
  // but not on the rows.
  using Visitor = std::function<Result<bool>(Child&)>;
  [[nodiscard]] Status ForEachChild(const pb::Inode& directory, std::string_view after,
                                    Freshness freshness, const Visitor& visit);

  // The directory's path as an origin prefix: "" or "a/b/".
  [[nodiscard]] Result<std::string> PrefixOf(const pb::Inode& directory);
  // The origin key of one of a node's names.
  [[nodiscard]] Result<std::string> KeyOf(const pb::Name& name);

  // Writes the inode, and notes which objects and dirty blobs it needs.
  [[nodiscard]] Status PutInode(const pb::Inode& inode);
  [[nodiscard]] Status DeleteInode(Ino ino);
  void PutRow(Ino directory, std::string_view name, const pb::Entry& entry);
  // Writes the inode, and its row if it was folded.
  [[nodiscard]] Status Save(Child& child);

  void Note(Impact impact) { impacts_.push_back(std::move(impact)); }
  [[nodiscard]] const std::vector<Impact>& impacts() const { return impacts_; }

  // The node as a client is told it.
  [[nodiscard]] Result<pb::Node> Describe(Child child);

 private:
  // Nothing for a directory that has only rows, or no listing yet.
  Result<std::optional<pb::Listing>> ListingOf(const pb::Inode& directory, Freshness freshness);
  Result<Child> FromListed(const pb::Inode& directory, const Listed& listed) const;
  Result<Child> FromRow(std::string_view name, pb::Entry entry, Transaction::Depend depend);
  Status UpdateUses(Ino ino, const pb::Inode& before, const pb::Inode& after);
  std::unexpected<Error> Send(Errand errand);

  Context& context_;
  Transaction& txn_;
  const Findings& findings_;
  const int64_t now_ns_;
  int64_t valid_ns_ = INT64_MAX;
  std::optional<Errand> errand_;
  std::map<Ino, std::string> prefixes_;
  std::vector<Impact> impacts_;
};

// "/a/b" for the key "a/b" or the prefix "a/b/".
[[nodiscard]] std::string PathOfKey(std::string_view key);

}  // namespace pcache::master
