#include "jobs/scope.h"

#include <string>
#include <vector>

#include "base/slash_path.h"
#include "base/text.h"

namespace pcache::jobs {
namespace {

constexpr int kMaxLinksInScopedPath = 40;

std::unexpected<Error> OutsideScope(std::string_view scope) {
  return Fail(Code::kInvalid, "the path leads outside {}, which is all that the key reaches",
              scope);
}

// No link is followed here: whoever can write above the scope could point one anywhere.
Result<client::Node> FindScope(client::Client& client, std::string_view scope) {
  client::Node here = PCACHE_TRY(client.GetNode(client.root()));
  for (const std::string_view name : Split(scope, '/')) {
    if (!here.is_directory()) return OutsideScope(scope);
    here = PCACHE_TRY(client.Lookup(here.ref, name));
  }
  if (S_ISLNK(here.attributes.mode)) return OutsideScope(scope);
  return here;
}

}  // namespace

Result<client::Node> ResolveWithin(client::Client& client, std::string_view scope,
                                   std::string_view path, bool follow) {
  if (scope.empty()) return client.Resolve(path, follow);
  if (!IsAtOrUnder(path, scope)) return OutsideScope(scope);
  PCACHE_TRY(client.CatchUp());
  std::vector<client::Node> trail = {PCACHE_TRY(FindScope(client, scope))};
  std::vector<std::string> names;  // The next one is last.
  const auto go_through = [&](std::string_view more) {
    const auto pieces = Split(more, '/');
    names.insert(names.end(), pieces.rbegin(), pieces.rend());
  };
  go_through(PathBelow(path, scope));

  for (int links = 0; !names.empty();) {
    const std::string name = std::move(names.back());
    names.pop_back();
    if (!trail.back().is_directory()) {
      return Fail(Code::kNotDirectory, "'{}' is not a directory", trail.back().ref.name);
    }
    if (name == ".") continue;
    if (name == "..") {
      trail.pop_back();
      if (trail.empty()) return OutsideScope(scope);
      continue;
    }
    client::Node node = PCACHE_TRY(client.Lookup(trail.back().ref, name));
    if (!S_ISLNK(node.attributes.mode) || (names.empty() && !follow)) {
      trail.push_back(std::move(node));
      continue;
    }
    const std::string target = PCACHE_TRY(client.ReadLink(node.ref));
    if (target.starts_with('/')) return OutsideScope(scope);
    if (++links > kMaxLinksInScopedPath) return Fail(Code::kLoop, "too many symbolic links");
    go_through(target);
  }
  return std::move(trail.back());
}

}  // namespace pcache::jobs
