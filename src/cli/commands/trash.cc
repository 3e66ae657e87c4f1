#include <sys/stat.h>

#include <algorithm>
#include <functional>
#include <map>

#include "base/size_text.h"
#include "base/slash_path.h"
#include "cli/array_printer.h"
#include "cli/cluster_report.h"
#include "cli/commands/commands.h"
#include "cli/output.h"
#include "cli/progress.h"
#include "cli/session.h"
#include "cli/units.h"
#include "rpc/care_methods.h"

namespace pcache::cli {
namespace {

constexpr Flag kSinceFlag{"since", Flag::Kind::kText, "TIME",
                          "Only what was deleted within that long"};

using TrashVisitor = std::function<Status(const std::string& scope, pb::ListTrashReply& page)>;

// Gives `visit` what was at or under `path`, with the paths of the namespace. `scope` is in one
// link.
Status ForEachTrashPage(const Session& session, const Arguments& arguments, const std::string& path,
                        const TrashVisitor& visit) {
  const int64_t since_ns =
      arguments.Has("since")
          ? SystemClock().NowNs() - PCACHE_TRY(arguments.Time("since", {})).count()
          : 0;
  for (const pb::Link& link : PCACHE_TRY(LinksOf(session))) {
    const std::string root = link.path().empty() ? "/" : link.path();
    if (!IsAtOrUnder(path, root) && !IsAtOrUnder(root, path)) continue;
    pb::ListTrashRequest request;
    request.set_path(IsAtOrUnder(path, root) ? path : root);
    do {
      pb::ListTrashReply page = PCACHE_TRY(session.master().Call(rpc::kListTrash, request));
      auto& items = *page.mutable_items();
      items.erase(
          std::remove_if(items.begin(), items.end(),
                         [&](const auto& item) { return item.trashed().deleted_ns() < since_ns; }),
          items.end());
      for (pb::TrashItem& item : items) {
        item.mutable_trashed()->set_path(ChildPath(root, PathBelow(item.trashed().path(), "/")));
      }
      PCACHE_TRY(visit(request.path(), page));
      request.set_after(page.next());
    } while (!request.after().empty());
  }
  return {};
}

Result<std::string> TrashScope(const Session& session, const Arguments& arguments) {
  if (arguments.operands.empty())
    return session.mount().is_pcache() && session.is_cluster() ? session.mount().root
                                                               : session.scope();
  return session.PathOf(arguments.operands.front(), /*follow=*/false);
}

std::string ShownItem(const Session& session, const pb::TrashItem& item) {
  return session.Display(item.trashed().path()) + (S_ISDIR(item.mode()) ? "/" : "");
}

Json TrashItemJson(const pb::TrashItem& item) {
  Json json = Json::Object();
  json.Set("path", item.trashed().path())
      .Set("id", item.id())
      .Set("directory", item.trashed().directory())
      .Set("overwritten", item.trashed().overwritten())
      .Set("size", item.size())
      .Set("deleted_ns", item.trashed().deleted_ns())
      .Set("expires_ns", item.expires_ns());
  return json;
}

Status RunTrashLs(const Arguments& arguments) {
  const auto session = PCACHE_TRY(Session::Open(arguments, arguments.operands));
  const std::string path = PCACHE_TRY(TrashScope(*session, arguments));
  std::optional<ArrayPrinter> array;
  if (arguments.IsOn("json")) array.emplace();
  Status listed = ForEachTrashPage(
      *session, arguments, path, [&](const std::string&, pb::ListTrashReply& page) {
        for (const pb::TrashItem& item : page.items()) {
          if (array) {
            array->Add(TrashItemJson(item));
            continue;
          }
          Print("{}  {:<11}  {:>9}  {}", FormatTime(Duration(item.trashed().deleted_ns()) / 1s),
                item.trashed().overwritten() ? "overwritten" : "deleted",
                S_ISREG(item.mode()) ? FormatSize(item.size()) : "-", ShownItem(*session, item));
        }
        return Status();
      });
  if (array) array->Close();
  return listed;
}

// For each path, the item that was last to go. A directory sorts before what was in it.
Result<std::map<std::string, pb::TrashItem>> ChooseItems(const Session& session,
                                                         const Arguments& arguments,
                                                         const std::string& path) {
  const int64_t before_ns =
      arguments.Has("before")
          ? SystemClock().NowNs() - PCACHE_TRY(arguments.Time("before", {})).count()
          : INT64_MAX;
  std::map<std::string, pb::TrashItem> chosen;
  PCACHE_TRY(
      ForEachTrashPage(session, arguments, path, [&](const std::string&, pb::ListTrashReply& page) {
        for (pb::TrashItem& item : *page.mutable_items()) {
          if (item.trashed().deleted_ns() > before_ns ||
              (arguments.Has("id") && item.id() != arguments.Text("id")))
            continue;
          pb::TrashItem& latest = chosen[item.trashed().path()];
          if (item.trashed().deleted_ns() >= latest.trashed().deleted_ns())
            latest = std::move(item);
        }
        return Status();
      }));
  return chosen;
}

Status RestoreItem(const Session& session, const Arguments& arguments, const pb::TrashItem& item,
                   const std::string& to) {
  const auto exists = [] {
    return Fail(Code::kExists,
                "exists, and is left as it is; restore with --to, or with --replace");
  };
  if (arguments.IsOn("dry-run")) {
    const auto there = session.client().Resolve(to, /*follow=*/false);
    if (there && (there->is_directory() ? !S_ISDIR(item.mode()) : !arguments.IsOn("replace")))
      return exists();
    PrintLine(session.Display(to));
    return {};
  }
  pb::RestoreRequest request;
  request.set_path(to);
  request.set_id(item.id());
  request.set_replace(arguments.IsOn("replace"));
  const auto restored = session.master().Call(rpc::kRestore, request);
  if (Is(restored, Code::kExists)) return exists();
  PCACHE_TRY(restored);
  return {};
}

Status RunTrashRestore(const Arguments& arguments) {
  const auto session = PCACHE_TRY(Session::Open(arguments, arguments.operands));
  const std::string path = PCACHE_TRY(TrashScope(*session, arguments));
  const std::string to = arguments.Has("to")
                             ? PCACHE_TRY(session->PathOf(arguments.Text("to"), /*follow=*/false))
                             : path;
  const auto chosen = PCACHE_TRY(ChooseItems(*session, arguments, path));
  if (chosen.empty()) {
    return Fail(Code::kNotFound,
                "the trash has nothing from {}; see 'pcache trash ls', and the link's --trash",
                session->Display(path));
  }
  Failures failures;
  Progress progress;
  uint64_t files = 0;
  uint64_t directories = 0;
  uint64_t bytes = 0;
  for (const auto& [from, item] : chosen) {
    const std::string target = ChildPath(to, PathBelow(from, path));
    Status restored = RestoreItem(*session, arguments, item, target);
    if (Is(restored, Code::kInterrupted)) return restored;
    failures.Note(session->Display(target), restored);
    if (!restored) continue;
    ++(S_ISDIR(item.mode()) ? directories : files);
    progress.Update("restored " + Count(files, "file"), bytes += item.size(), 0);
  }
  if (!arguments.IsOn("dry-run"))
    PCACHE_TRY(session->client().SyncDirectory(session->client().root()));
  Print("{} {} ({}) and {}", arguments.IsOn("dry-run") ? "Would restore" : "Restored",
        Count(files, "file"), FormatSize(bytes), Count(directories, "directory"));
  return failures.Outcome();
}

Status RunTrashEmpty(const Arguments& arguments) {
  const auto session = PCACHE_TRY(Session::Open(arguments, arguments.operands));
  const bool dry_run = arguments.IsOn("dry-run");
  uint64_t items = 0;
  uint64_t bytes = 0;
  const auto empty = [&](const std::string& scope, pb::ListTrashReply& page) -> Status {
    pb::EmptyTrashRequest request;
    request.set_path(scope);
    for (const pb::TrashItem& item : page.items()) {
      request.add_ids(item.id());
      bytes += item.size();
      if (dry_run) PrintLine(ShownItem(*session, item));
    }
    items += page.items_size();
    if (!dry_run && !request.ids().empty())
      PCACHE_TRY(session->master().Call(rpc::kEmptyTrash, request));
    return {};
  };
  PCACHE_TRY(
      ForEachTrashPage(*session, arguments, PCACHE_TRY(TrashScope(*session, arguments)), empty));
  Print("{} {} ({}) for good", dry_run ? "Would delete" : "Deleted", Count(items, "item"),
        FormatSize(bytes));
  return {};
}

}  // namespace

Command TrashLsCommand() {
  return {.name = "trash ls",
          .summary = "List what was deleted or overwritten, and can be restored",
          .operands = "[PATH]",
          .max_operands = 1,
          .flags = {kSinceFlag, kJsonFlag, kClusterFlag},
          .run = RunTrashLs};
}

Command TrashRestoreCommand() {
  using enum Flag::Kind;
  return {.name = "trash restore",
          .summary = "Bring back a file, or all that was under a directory",
          .operands = "PATH",
          .min_operands = 1,
          .max_operands = 1,
          .flags = {{"to", kText, "PATH", "Restore it under this name, in the same link"},
                    {"replace", kSwitch, "", "Move what is in the way to the trash"},
                    kSinceFlag,
                    {"before", kText, "TIME", "Only what was deleted at least that long ago"},
                    {"id", kText, "ID", "Only this item of 'trash ls --json'"},
                    {"dry-run", kSwitch, "", "Only say what would be restored"},
                    kClusterFlag},
          .run = RunTrashRestore};
}

Command TrashEmptyCommand() {
  return {.name = "trash empty",
          .summary = "Delete what is in the trash for good",
          .operands = "[PATH]",
          .max_operands = 1,
          .flags = {{.name = "dry-run", .help = "Only say what would be deleted"}, kClusterFlag},
          .run = RunTrashEmpty};
}

}  // namespace pcache::cli
