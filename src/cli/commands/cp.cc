// cp and mv: into, out of and within a PCache.

#include <set>

#include "base/slash_path.h"
#include "cli/commands/commands.h"
#include "cli/copy/copier.h"
#include "cli/json.h"
#include "cli/session.h"
#include "cli/units.h"

namespace pcache::cli {
namespace {

struct Location {
  Tree* tree = nullptr;
  std::string path;
};

struct Route {
  Tree& from;
  Tree::Entry source;
  Tree& to;
  std::string to_path;
};

// Works out, as cp and mv do, where each source of a command line goes.
class Router {
 public:
  Router(const Session& session, const Arguments& arguments)
      : session_(session), operands_(arguments.operands), pcache_(PCacheTree(session)) {}

  [[nodiscard]] std::span<const std::string> sources() const {
    return std::span(operands_).first(operands_.size() - 1);
  }

  Result<Route> RouteOf(const std::string& operand, bool follow) {
    const Location from = PCACHE_TRY(Locate(operand, follow));
    Tree::Entry source = PCACHE_TRY(from.tree->Stat(from.path, follow));
    const std::string& destination = operands_.back();
    Location to = PCACHE_TRY(Locate(destination, /*follow=*/true));
    const auto existing = to.tree->Stat(to.path, /*follow=*/true);
    if (!existing && !Is(existing, Code::kNotFound)) return Wrap(existing.error(), destination);

    if (existing && S_ISDIR(existing->mode)) {
      // "dir/." means what is in it. The name is the operand's, even if that is a link.
      const Location named = PCACHE_TRY(Locate(operand, /*follow=*/false));
      const bool is_root =
          named.path == "/" || (named.tree == pcache_.get() && named.path == session_.mount().root);
      const std::string_view name = LastName(is_root ? operand : named.path);
      if (name != "." && name != ".." && LastName(operand) != ".")
        to.path = ChildPath(to.path, name);
    } else if (sources().size() > 1 || (destination.ends_with('/') && !S_ISDIR(source.mode))) {
      return Fail(Code::kNotDirectory, "{} is not a directory; create it first", destination);
    }
    if (S_ISDIR(source.mode) && PCACHE_TRY(Contains(from, source, to))) {
      return Fail(Code::kLoop, "cannot put a directory inside itself, at {}", destination);
    }
    if (!destinations_.emplace(to.tree, to.path).second) {
      return Fail(Code::kExists, "another source goes to {} too", to.tree->Display(to.path));
    }
    return Route{
        .from = *from.tree, .source = std::move(source), .to = *to.tree, .to_path = to.path};
  }

  [[nodiscard]] bool IsRoot(const Route& route) const {
    return &route.from == pcache_.get() ? session_.IsRoot(route.source.path)
                                        : route.source.path == "/";
  }

 private:
  Result<Location> Locate(const std::string& operand, bool follow) const {
    if (auto path = PCACHE_TRY(session_.Locate(operand, follow))) {
      return Location{.tree = pcache_.get(), .path = *std::move(path)};
    }
    return Location{.tree = local_.get(),
                    .path = PCACHE_TRY(session_.table().Resolve(operand, follow))};
  }

  Result<bool> Contains(const Location& from, const Tree::Entry& directory, const Location& to) {
    if (from.tree != to.tree) {
      return from.tree == local_.get() && IsAtOrUnder(session_.mount().directory, from.path);
    }
    // By identity, since symbolic links give a directory many paths.
    for (std::string above = to.path;; above = std::string(ParentPath(above))) {
      const auto entry = to.tree->Stat(above, /*follow=*/true);
      if (entry && entry->identity == directory.identity) return true;
      if (above == "/") return false;
    }
  }

  const Session& session_;
  const std::vector<std::string>& operands_;
  std::unique_ptr<Tree> pcache_;
  std::unique_ptr<Tree> local_ = LocalTree();
  std::set<std::pair<Tree*, std::string>> destinations_;
};

Status StartCopy(Router& router, const std::string& operand, bool recursive, Copier& copier) {
  const Route route = PCACHE_TRY(router.RouteOf(operand, /*follow=*/true));
  if (S_ISDIR(route.source.mode) && !recursive) {
    return Fail(Code::kIsDirectory, "is a directory; add -r to copy it");
  }
  copier.Copy(route.from, route.source, route.to, route.to_path);
  return {};
}

Status RunCp(const Arguments& arguments) {
  const auto session = PCACHE_TRY(Session::Open(arguments, arguments.operands));
  Router router(*session, arguments);
  Failures failures;
  Copier copier(/*moving=*/false, failures);
  for (const std::string& operand : router.sources()) {
    failures.Note(operand, StartCopy(router, operand, arguments.IsOn("recursive"), copier));
  }
  PCACHE_TRY(copier.Finish());
  if (arguments.IsOn("json")) {
    PrintLine(Json::Object().Set("files", copier.files()).Set("bytes", copier.bytes()).Render());
  } else if (copier.files() > 0 || !failures.any()) {
    Print("Copied {} ({})", Count(copier.files(), "file"), FormatSize(copier.bytes()));
  }
  return failures.Outcome();
}

// The source is removed only once all of its copy would survive a power failure.
Status MoveAcross(const Route& route) {
  if (S_ISDIR(route.source.mode) && route.to.Stat(route.to_path, /*follow=*/false)) {
    return Fail(Code::kExists, "{} exists already; remove it, or merge with 'pcache cp -r'",
                route.to.Display(route.to_path));
  }
  Failures failures;
  Copier copier(/*moving=*/true, failures);
  copier.Copy(route.from, route.source, route.to, route.to_path);
  PCACHE_TRY(copier.Finish());
  if (failures.any()) return Fail(Code::kIo, "not all of it was copied, so it stays where it was");
  PCACHE_TRY(route.to.SyncNames(std::string(ParentPath(route.to_path))));
  return RemoveTree(route.from, route.source, /*dry_run=*/false, [](const Tree::Entry&) {});
}

Status MoveOne(Router& router, const std::string& operand) {
  const Route route = PCACHE_TRY(router.RouteOf(operand, /*follow=*/false));
  if (router.IsRoot(route) || LastName(operand) == ".") {
    return Fail(Code::kNotPermitted, "the root of a mount or a link, or '.', cannot be moved");
  }
  if (&route.from != &route.to) return MoveAcross(route);
  Status renamed = route.to.Rename(route.source.path, route.to_path);
  return Is(renamed, Code::kCrossLink) ? MoveAcross(route) : renamed;
}

Status RunMv(const Arguments& arguments) {
  const auto session = PCACHE_TRY(Session::Open(arguments, arguments.operands));
  Router router(*session, arguments);
  Failures failures;
  uint64_t moved = 0;
  for (const std::string& operand : router.sources()) {
    const Status outcome = MoveOne(router, operand);
    failures.Note("cannot move " + operand, outcome);
    if (outcome) ++moved;
  }
  if (arguments.IsOn("json")) PrintLine(Json::Object().Set("moved", moved).Render());
  return failures.Outcome();
}

}  // namespace

Command CpCommand() {
  return {.name = "cp",
          .summary = "Copy into, out of or within a PCache",
          .operands = "SOURCE... DESTINATION",
          .min_operands = 2,
          .max_operands = Command::kAny,
          .flags = {{.name = "recursive", .help = "Copy directories too", .letter = 'r'},
                    kJsonFlag,
                    kClusterFlag},
          .run = RunCp};
}

Command MvCommand() {
  return {.name = "mv",
          .summary = "Rename within a PCache, or move into or out of one",
          .operands = "SOURCE... DESTINATION",
          .min_operands = 2,
          .max_operands = Command::kAny,
          .flags = {kJsonFlag, kClusterFlag},
          .run = RunMv};
}

}  // namespace pcache::cli
