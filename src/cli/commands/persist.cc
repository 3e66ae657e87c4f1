#include "cli/backlog.h"
#include "cli/commands/commands.h"
#include "cli/output.h"
#include "cli/session.h"
#include "client/harm.h"

namespace pcache::cli {
namespace {

struct PersistTarget {
  std::string path;
  client::NodeRef node;
};

// Returns whether all is well, and adds the path's report to `reports`.
Result<bool> PersistOne(const Session& session, const PersistTarget& target, bool sparse,
                        Instant deadline, Json& reports) {
  const connect::MountEntry& mount = session.mount();
  const pb::Backlog left =
      PCACHE_TRY(AwaitPersisted(session.client(), mount, target.node, sparse, deadline));
  const std::vector<pb::Incident> harm =
      PCACHE_TRY(client::HarmUnder(session.client(), target.path));

  for (const std::string& item : Itemise(left, mount)) Warn("not persisted: {}", item);
  if (left.operations() > 0) Warn("timed out with {} left; uploads go on", Summarise(left));
  Json incidents = Json::Array();
  for (const pb::Incident& incident : harm) {
    WarnLine(Describe(incident, mount));
    incidents.Append(ToJson(incident));
  }
  if (!harm.empty()) Warn("once these are dealt with, run 'pcache status --clear-incidents'");

  const bool persisted = IsEmpty(left) && harm.empty();
  reports.Append(Json::Object()
                     .Set("path", target.path)
                     .Set("persisted", persisted)
                     .Set("pending", ToJson(left))
                     .Set("incidents", incidents));
  return persisted;
}

Result<PersistTarget> HurryOne(const Session& session, std::string_view operand, bool sparse) {
  client::Client& client = session.client();
  PersistTarget target{.path = PCACHE_TRY(session.PathOf(operand)), .node = client.root()};
  if (target.path != "/") target.node = PCACHE_TRY(client.Resolve(target.path, true)).ref;
  PCACHE_TRY(client.GetBacklog(target.node, {.hurry = true, .sparse = sparse}));
  return target;
}

Status RunPersist(const Arguments& arguments) {
  const Instant deadline =
      arguments.Has("timeout") ? Now() + PCACHE_TRY(arguments.Time("timeout", {})) : Instant::max();
  const bool sparse = arguments.IsOn("sparse");
  const auto session = PCACHE_TRY(Session::Open(arguments, arguments.operands));
  std::vector<std::string> operands = arguments.operands;
  if (operands.empty()) operands.push_back("pcache://" + session->scope());

  // Hurry them all before waiting for any, so that they upload together.
  Failures failures;
  std::vector<PersistTarget> targets;
  for (const std::string& operand : operands) {
    auto target = HurryOne(*session, operand, sparse);
    if (target) {
      targets.push_back(*std::move(target));
    } else {
      failures.Note(operand, std::unexpected(target.error()));
    }
  }
  if (arguments.IsOn("detach")) return failures.Outcome();

  Json reports = Json::Array();
  for (const PersistTarget& target : targets) {
    const auto persisted = PersistOne(*session, target, sparse, deadline, reports);
    if (!persisted.value_or(false)) {
      failures.Note(session->Display(target.path),
                    persisted ? Reported() : std::unexpected(persisted.error()));
    } else if (!arguments.IsOn("json")) {
      Print("Persisted {}", session->Display(target.path));
    }
  }
  if (arguments.IsOn("json")) PrintLine(reports.Render());
  return failures.Outcome();
}

}  // namespace

Command PersistCommand() {
  return {.name = "persist",
          .summary = "Wait until the origin has every change made so far",
          .operands = "[PATH...]",
          .max_operands = Command::kAny,
          .flags = {{"timeout", Flag::Kind::kText, "TIME", "Give up waiting after this (never)"},
                    {.name = "sparse", .help = "Also upload files that are mostly holes"},
                    {.name = "detach", .help = "Start the uploads now, and do not wait"},
                    kJsonFlag,
                    kClusterFlag},
          .run = RunPersist};
}

}  // namespace pcache::cli
