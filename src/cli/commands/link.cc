#include <algorithm>
#include <filesystem>

#include "base/hash.h"
#include "base/local_files.h"
#include "cli/cluster_report.h"
#include "cli/commands/commands.h"
#include "cli/daemon/node.h"
#include "cli/link_flags.h"
#include "cli/output.h"
#include "cli/session.h"
#include "rpc/cluster_methods.h"
#include "store/etcd/etcd_store.h"

namespace pcache::cli {
namespace {

// So that every server reaches the same origin, whatever its own variables and directory.
Status PinDownOrigin(pb::Link& link) {
  static constexpr std::string_view kFileReference = "file:";
  if (link.credentials().starts_with(kFileReference) && link.credentials() != kFileReference) {
    std::error_code ignored;
    const std::string file = ExpandHome(link.credentials().substr(kFileReference.size()));
    link.set_credentials(
        fmt::format("{}{}", kFileReference, std::filesystem::absolute(file, ignored).string()));
  }
  auto endpoint = EffectiveEndpoint(link);
  if (!endpoint && link.credentials().starts_with("profile:")) {
    // A profile need only exist on the servers.
    pb::Link without = link;
    without.clear_credentials();
    endpoint = EffectiveEndpoint(without);
  }
  link.set_endpoint(PCACHE_TRY(std::move(endpoint)));
  return {};
}

Result<pb::Link> LinkAt(const Session& session, std::string_view operand) {
  const std::string path = PCACHE_TRY(session.NamespacePathOf(operand));
  for (const pb::Link& link : LinksOf(session.view().map()->message())) {
    if (link.path() == path) return link;
  }
  return Fail(Code::kNotFound, "there is no link at {}; see 'pcache link ls'", path);
}

void ReportLink(const Session& session, const Arguments& arguments, const pb::Link& link) {
  const auto map = session.view().map();
  if (arguments.IsOn("json")) {
    PrintLine(ToJson(link, map->message()).Render());
  } else {
    Print("Linked {} to {}", link.path(), Describe(link, map->message()));
  }
  if (link.copies() > map->serving_workers() && !link.read_only()) {
    Warn("warning: until {} workers are up, close and fsync there wait for the origin",
         link.copies());
  }
}

Status RunLinkAdd(const Arguments& arguments) {
  pb::Link link = PCACHE_TRY(PlanLink(arguments, arguments.operands.back()));
  PCACHE_TRY(PinDownOrigin(link));
  if (arguments.Has("store")) {
    const auto store = store::CanonicalEtcdUrl(arguments.Text("store"));
    if (!store) return Wrap(store.error(), "--store");
    link.set_store(*store);
  }
  link.set_id(std::max<uint64_t>(Random64() >> 2, 2));
  const auto session = PCACHE_TRY(Session::OpenCluster(arguments, arguments.operands.front()));
  link.set_path(PCACHE_TRY(session->NamespacePathOf(arguments.operands.front())));
  const auto added = session->view().master().Call(rpc::kAddLink, link);
  if (!added) return Wrap(added.error(), "cannot link " + link.path());
  ReportLink(*session, arguments, *added);
  return {};
}

Status RunLinkSet(const Arguments& arguments) {
  const auto given = [&](const Flag& flag) { return arguments.Has(flag.name); };
  if (std::ranges::none_of(LinkFlags(), given)) {
    return Fail(Code::kInvalid, "say what to change; see 'pcache link set --help'");
  }
  const auto session = PCACHE_TRY(Session::OpenCluster(arguments, arguments.operands.front()));
  pb::Link link = PCACHE_TRY(LinkAt(*session, arguments.operands.front()));
  PCACHE_TRY(ApplyLinkFlags(arguments, link));
  const std::string endpoint = link.endpoint();
  if (arguments.Has("endpoint") || arguments.Has("credentials")) PCACHE_TRY(PinDownOrigin(link));
  // This shell's AWS settings must not move a link that is already somewhere.
  if (!arguments.Has("endpoint")) link.set_endpoint(endpoint);
  const auto changed = session->view().master().Call(rpc::kSetLink, link);
  if (!changed) return Wrap(changed.error(), "cannot change the link " + link.path());
  ReportLink(*session, arguments, *changed);
  return {};
}

Status RunLinkLs(const Arguments& arguments) {
  const auto session = PCACHE_TRY(Session::OpenCluster(arguments));
  const auto map = session->view().map();
  const std::vector<pb::Link> links = LinksOf(map->message());
  size_t width = 0;
  for (const pb::Link& link : links) width = std::max(width, link.path().size());
  Json json = Json::Array();
  for (const pb::Link& link : links) {
    json.Append(ToJson(link, map->message()));
    if (!arguments.IsOn("json")) {
      Print("{:<{}}  {}", link.path(), width, Describe(link, map->message()));
    }
  }
  if (arguments.IsOn("json")) PrintLine(json.Render());
  return {};
}

Status RunLinkRm(const Arguments& arguments) {
  const auto session = PCACHE_TRY(Session::OpenCluster(arguments, arguments.operands.front()));
  const pb::Link link = PCACHE_TRY(LinkAt(*session, arguments.operands.front()));
  pb::RemoveLinkRequest request;
  request.set_path(link.path());
  request.set_force(arguments.IsOn("force"));
  const auto removed = session->view().master().Call(rpc::kRemoveLink, request);
  if (!removed) return Wrap(removed.error(), "cannot remove the link " + link.path());
  Print("Removed the link {}; {} keeps its files and datasets", link.path(), link.url());
  return {};
}

std::vector<Flag> LinkFlagsAnd(std::initializer_list<Flag> more) {
  std::vector<Flag> flags = LinkFlags();
  flags.insert(flags.end(), more);
  return flags;
}

}  // namespace

Command LinkAddCommand() {
  return {.name = "link add",
          .summary = "Show an origin at a path of the cluster",
          .operands = "PATH URL",
          .min_operands = 2,
          .max_operands = 2,
          .flags = LinkFlagsAnd({{"store", Flag::Kind::kText, "URL",
                                  "An etcd://HOST:PORT,... for its metadata alone"},
                                 kJsonFlag,
                                 kClusterFlag}),
          .run = RunLinkAdd};
}

Command LinkSetCommand() {
  return {.name = "link set",
          .summary = "Change a link's settings; --read-only=false turns a switch off",
          .operands = "PATH",
          .min_operands = 1,
          .max_operands = 1,
          .flags = LinkFlagsAnd({kJsonFlag, kClusterFlag}),
          .run = RunLinkSet};
}

Command LinkLsCommand() {
  return {.name = "link ls",
          .summary = "List the links",
          .flags = {kJsonFlag, kClusterFlag},
          .run = RunLinkLs};
}

Command LinkRmCommand() {
  return {.name = "link rm",
          .summary = "Remove a link; its origin keeps everything",
          .operands = "PATH",
          .min_operands = 1,
          .max_operands = 1,
          .flags = {{.name = "force", .help = "Even if that loses what is not yet persisted"},
                    kClusterFlag},
          .run = RunLinkRm};
}

}  // namespace pcache::cli
