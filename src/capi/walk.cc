#include "capi/walk.h"

#include <unistd.h>

#include "base/slash_path.h"
#include "base/text.h"
#include "dataset/names.h"

namespace pcache::capi {
namespace {

constexpr int kMaxLinksInWalk = 40;

std::unexpected<Error> LeadsOutside() {
  return Fail(Code::kCrossLink, "a symbolic link leads outside this PCache");
}

class Walker {
 public:
  Walker(const connect::Connection& connection, const Caller& caller)
      : connection_(connection), client_(connection.client()), caller_(caller) {}

  Result<Place> Walk(std::string_view path, bool follow) {
    // Datasets never change, and are promised to cost the master nothing for each file.
    if (!IsAtOrUnder(path, ChildPath("/", dataset::kDirectoryName))) {
      PCACHE_TRY(client_.CatchUpAt(client_.root()));
    }
    trail_.push_back(PCACHE_TRY(client_.GetNode(client_.root())));
    Push(path);
    while (!pending_.empty()) {
      std::string name = std::move(pending_.back());
      pending_.pop_back();
      PCACHE_TRY(CheckSearch());
      if (name == "..") PCACHE_TRY(Ascend());
      if (name == "." || name == "..") continue;

      Result<client::Node> node = Lookup(name);
      if (Is(node, Code::kNotFound) && pending_.empty()) {
        return Place{.directory = trail_.back(), .name = name, .path = ChildPath(path_, name)};
      }
      if (!node) return std::unexpected(std::move(node).error());
      if (S_ISLNK(node->attributes.mode) && (follow || !pending_.empty())) {
        PCACHE_TRY(Follow(node->ref));
      } else {
        path_ = ChildPath(path_, name);
        trail_.push_back(*std::move(node));
      }
    }
    Place place{.name = std::string(LastName(path_)), .node = trail_.back(), .path = path_};
    if (trail_.size() > 1) place.directory = trail_[trail_.size() - 2];
    return place;
  }

 private:
  void Push(std::string_view path) {
    const auto names = Split(path, '/');
    pending_.insert(pending_.end(), names.rbegin(), names.rend());
  }

  [[nodiscard]] Status CheckSearch() const {
    const client::Node& here = trail_.back();
    if (!here.is_directory()) return Fail(Code::kNotDirectory, "{} is not a directory", path_);
    // A mount of part of a cluster does not show what lies above it, so that is in nobody's way.
    const std::string& top = connection_.mount().root;
    if (top != path_ && IsAtOrUnder(top, path_)) return {};
    return caller_.Check(X_OK, here);
  }

  Status Ascend() {
    if (trail_.size() == 1) return LeadsOutside();
    trail_.pop_back();
    path_ = std::string(ParentPath(path_));
    return {};
  }

  // Only the links on the way are waited for, so that one whose store is down stops no other.
  Result<client::Node> Lookup(std::string_view name) {
    client::Node node = PCACHE_TRY(client_.Lookup(trail_.back().ref, name));
    if (node.ref.link == trail_.back().ref.link) return node;
    PCACHE_TRY(client_.CatchUpAt(node.ref));
    return client_.Lookup(trail_.back().ref, name);
  }

  Status Follow(const client::NodeRef& link) {
    if (++links_ > kMaxLinksInWalk) return Fail(Code::kLoop, "too many symbolic links");
    std::optional<std::string> target = PCACHE_TRY(client_.ReadLink(link));
    if (target->starts_with('/')) {
      target = PCACHE_TRY(connection_.Locate(*target));
      if (!target) return LeadsOutside();
      trail_.resize(1);
      path_ = "/";
    }
    Push(*target);
    return {};
  }

  const connect::Connection& connection_;
  client::Client& client_;
  const Caller& caller_;
  std::vector<std::string> pending_;  // The next name is last.
  std::vector<client::Node> trail_;   // From the root to `path_`.
  std::string path_ = "/";
  int links_ = 0;
};

}  // namespace

Result<client::Node> Place::Existing() const {
  if (node) return *node;
  return Fail(Code::kNotFound, "no such file or directory");
}

Result<Place> Walk(const connect::Connection& connection, const Caller& caller,
                   std::string_view path, bool follow) {
  const std::string inside = PCACHE_TRY(connection.PathOf(path, follow));
  Place place = PCACHE_TRY(Walker(connection, caller).Walk(inside, follow));
  if (path.ends_with('/') && place.node && S_ISREG(place.node->attributes.mode)) {
    return Fail(Code::kNotDirectory, "it is not a directory");
  }
  return place;
}

}  // namespace pcache::capi
