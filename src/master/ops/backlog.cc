#include <algorithm>

#include "master/keys.h"
#include "master/ops/ops.h"
#include "master/persist/ordering.h"
#include "master/persist/scope.h"
#include "master/transact.h"

namespace pcache::master {
namespace {

constexpr int kMaxBacklogItems = 100;
constexpr int kMaxCacheOnlyPaths = 256;

Result<Scope> ScopeOf(Tree& tree, const pb::NodeRef& ref, bool with_sidecar) {
  const pb::Inode node = PCACHE_TRY(tree.Load(ref, Freshness::kAny)).inode;
  Scope scope;
  if (IsDirectory(node)) scope.prefix = PCACHE_TRY(tree.PrefixOf(node));
  if (IsRoot(node)) return scope;
  for (const pb::Name& name : node.names()) {
    const std::string key = PCACHE_TRY(tree.KeyOf(name));
    scope.keys.push_back(key);
    if (with_sidecar) {
      scope.keys.push_back(SidecarKey(key.substr(0, key.size() - name.name().size())));
    }
  }
  return scope;
}

void AddItem(pb::Backlog& backlog, std::string path, std::string error) {
  // What needs attention is never crowded out by what is merely waiting.
  auto& items = *backlog.mutable_items();
  auto slot = items.end();
  if (items.size() < kMaxBacklogItems) {
    items.Add();
    slot = std::prev(items.end());
  } else if (!error.empty()) {
    slot =
        std::find_if(items.begin(), items.end(), [](const auto& i) { return i.error().empty(); });
  }
  if (slot == items.end()) return;
  slot->set_path(std::move(path));
  slot->set_error(std::move(error));
}

Status Count(pb::Backlog& backlog, ObstacleFinder& obstacles, std::string_view key,
             const pb::Pending& pending) {
  if (pending.since() > backlog.barrier()) return {};
  if (pending.hold() == pb::Pending::CACHE_ONLY) {
    backlog.set_cache_only(backlog.cache_only() + 1);
    return {};
  }
  std::string error = pending.error();
  bool withheld = pending.hold() != pb::Pending::NONE;
  if (pending.hold() == pb::Pending::SPARSE) {
    error =
        "it is mostly holes, which an object would store as zeros; "
        "upload it anyway with 'pcache persist --sparse'";
  } else if (withheld) {
    error =
        "no running worker has all of its bytes; start any that is down, or else remove it or "
        "write it again";
  } else if (const auto obstacle = PCACHE_TRY(obstacles.Find(key, pending))) {
    withheld = obstacle->withheld;
    error = fmt::format("it waits for {}, which {}", PathOfKey(obstacle->key),
                        withheld ? "is withheld" : "fails to upload");
  }
  if (withheld) {
    backlog.set_withheld(backlog.withheld() + 1);
  } else {
    backlog.set_operations(backlog.operations() + 1);
    backlog.set_bytes(backlog.bytes() + pending.bytes());
    if (!error.empty()) backlog.set_failing(backlog.failing() + 1);
  }
  AddItem(backlog, PathOfKey(key), std::move(error));
  return {};
}

// Any move holds up every upload, so all of them count, wherever they are.
Status CountMoves(Tree& tree, pb::Backlog& backlog) {
  return tree.txn().ForEach(
      keys::Moves(tree.link().id()), [&](const store::Record& record) -> Result<bool> {
        const auto move = PCACHE_TRY(Parse<pb::Move>(record.key, record.value));
        backlog.set_operations(backlog.operations() + 1);
        if (!move.error().empty()) backlog.set_failing(backlog.failing() + 1);
        const pb::Inode directory = PCACHE_TRY(tree.LoadDirectory(keys::UserOf(record.key)));
        AddItem(backlog, PathOfKey(PCACHE_TRY(tree.PrefixOf(directory))), move.error());
        return true;
      });
}

Status AllowSparse(Context& context, const pb::NodeRef& ref) {
  return EditPending(
      context, PCACHE_TRY(Compute<Scope>(context, [&](Tree& t) { return ScopeOf(t, ref, false); })),
      [](const pb::Pending& pending) { return pending.hold() == pb::Pending::SPARSE; },
      [](Tree& /*tree*/, std::string_view /*key*/, pb::Pending& pending) {
        pending.clear_hold();
        pending.set_sparse_allowed(true);
        return Status();
      });
}

Status Hurry(Context& context, Revision barrier) {
  const std::string key = keys::Hurry(context.link.id());
  PCACHE_TRY(Transact(context, [&](Tree& tree) -> Status {
    if (std::cmp_less(PCACHE_TRY(tree.txn().GetNumber(key, Transaction::Depend::kYes)), barrier)) {
      tree.txn().PutNumber(key, static_cast<int64_t>(barrier));
    }
    return {};
  }));
  return {};
}

}  // namespace

Result<pb::Backlog> Backlog(Context& context, const pb::BacklogRequest& request) {
  if (request.sparse()) PCACHE_TRY(AllowSparse(context, request.node()));
  auto backlog = PCACHE_TRY(Compute<pb::Backlog>(context, [&](Tree& tree) -> Result<pb::Backlog> {
    pb::Backlog counted;
    counted.set_barrier(request.barrier() != 0 ? request.barrier() : tree.txn().revision());
    PCACHE_TRY(CountMoves(tree, counted));
    const Scope scope = PCACHE_TRY(ScopeOf(tree, request.node(), !request.bytes_only()));
    ObstacleFinder obstacles(tree);
    PCACHE_TRY(ForEachIn(tree, scope,
                         [&](std::string_view key, const pb::Pending& pending) -> Result<bool> {
                           PCACHE_TRY(Count(counted, obstacles, key, pending));
                           return true;
                         }));
    return counted;
  }));
  if (request.hurry() && backlog.operations() > 0) PCACHE_TRY(Hurry(context, backlog.barrier()));
  return backlog;
}

Result<pb::Empty> SetCacheOnly(Context& context, const pb::SetCacheOnlyRequest& request) {
  std::string path;
  for (const std::string_view name : Split(request.path(), '/')) {
    PCACHE_TRY(CheckName(name));
    path.append(path.empty() ? "" : "/").append(name);
  }
  const std::string key = keys::Policy(context.link.id());
  PCACHE_TRY(Transact(context, [&](Tree& tree) -> Status {
    pb::Policy policy = PCACHE_TRY(tree.txn().Get<pb::Policy>(key)).value_or(pb::Policy());
    auto& paths = *policy.mutable_cache_only();
    if (const auto found = std::find(paths.begin(), paths.end(), path); found != paths.end()) {
      paths.erase(found);
    } else if (!request.cache_only()) {
      return Fail(Code::kNotFound, "/{} has no policy", path);
    }
    if (request.cache_only()) policy.add_cache_only(path);
    if (paths.size() > kMaxCacheOnlyPaths) {
      return Fail(Code::kTooLarge, "at most {} paths can be cache-only", kMaxCacheOnlyPaths);
    }
    tree.txn().Put(key, policy);
    return {};
  }));

  const auto before = request.cache_only() ? pb::Pending::NONE : pb::Pending::CACHE_ONLY;
  PCACHE_TRY(EditPending(
      context, {.keys = {path}, .prefix = path.empty() ? path : path + '/'},
      [&](const pb::Pending& pending) { return !pending.removal() && pending.hold() == before; },
      [](Tree& tree, std::string_view queued, pb::Pending& pending) -> Status {
        const bool held = PCACHE_TRY(Queue(tree).IsCacheOnly(queued));
        pending.set_hold(held ? pb::Pending::CACHE_ONLY : pb::Pending::NONE);
        return {};
      }));
  PCACHE_TRY(context.store.Sync());
  return pb::Empty();
}

}  // namespace pcache::master
