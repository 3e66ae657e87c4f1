#include "cli/backlog.h"

#include <algorithm>
#include <set>

#include "base/cancel.h"
#include "base/slash_path.h"
#include "cli/output.h"
#include "cli/progress.h"
#include "cli/session.h"
#include "cli/units.h"

namespace pcache::cli {
namespace {

constexpr size_t kMaxFailuresShown = 5;
// To say what is left takes an answer, which may come this long after the deadline.
constexpr Duration kLastAnswerPatience = 5s;

std::string_view KindName(pb::Incident::Kind kind) {
  switch (kind) {
    case pb::Incident::CONFLICT:
      return "conflict";
    case pb::Incident::ROLLED_BACK:
      return "rolled_back";
    case pb::Incident::LOST:
      return "lost";
    case pb::Incident::HIDDEN_KEY:
      return "hidden_key";
    default:
      return "unknown";
  }
}

std::string Rooted(std::string_view path) {
  return path.starts_with('/') ? std::string(path) : ChildPath("/", path);
}

}  // namespace

Result<pb::Backlog> AwaitPersisted(client::Client& client, const connect::MountEntry& mount,
                                   const client::NodeRef& node, bool sparse, Instant deadline,
                                   const Stuck& stuck) {
  const auto ask = [&](const client::BacklogQuery& query) {
    const auto call = [&] { return client.GetBacklog(node, query); };
    if (deadline == Instant::max()) return call();
    return AnswerWithin(std::max<Duration>(deadline - Now(), kLastAnswerPatience), call);
  };
  pb::Backlog backlog = PCACHE_TRY(ask({.hurry = true, .sparse = sparse}));
  const client::BacklogQuery same_work{.barrier = backlog.barrier()};
  uint64_t total_bytes = 0;
  std::set<std::string> failures_shown;
  Progress progress;
  Duration pause = 5ms;
  Instant moved = Now();
  while (backlog.operations() > 0 && Now() < deadline && Now() - moved < stuck.time) {
    for (const pb::Backlog::Item& item : backlog.items()) {
      if (backlog.failing() == 0 || failures_shown.size() >= kMaxFailuresShown) break;
      if (item.error().empty() || !failures_shown.insert(item.path()).second) continue;
      Warn("{} is not persisted yet: {}", connect::DisplayPath(mount, item.path()), item.error());
    }
    total_bytes = std::max(total_bytes, backlog.bytes());
    progress.Update("persisting " + Count(backlog.operations(), "change"),
                    total_bytes - backlog.bytes(), total_bytes);

    PCACHE_TRY(SleepFor(pause));
    const Instant asked = Now();
    const uint64_t operations = backlog.operations();
    backlog = PCACHE_TRY(ask(same_work));
    if ((backlog.failing() == 0 && !stuck.untried()) || backlog.operations() < operations)
      moved = Now();
    // Counting a long backlog takes time from the uploads, so ask less often the longer it takes.
    pause = std::max<Duration>(std::min<Duration>(pause * 3 / 2, 200ms), (Now() - asked) * 4);
  }
  return backlog;
}

std::string Summarise(const pb::Backlog& backlog) {
  std::string summary =
      fmt::format("{} ({})", Count(backlog.operations(), "change"), FormatSize(backlog.bytes()));
  if (backlog.failing() > 0) summary += fmt::format(", {} failing", backlog.failing());
  if (backlog.withheld() > 0) {
    summary += fmt::format(", and {} withheld", Count(backlog.withheld(), "file"));
  }
  return summary;
}

std::vector<std::string> Itemise(const pb::Backlog& backlog, const connect::MountEntry& mount) {
  std::vector<std::string> lines;
  for (const pb::Backlog::Item& item : backlog.items()) {
    lines.push_back(connect::DisplayPath(mount, item.path()));
    if (!item.error().empty()) lines.back() += ": " + item.error();
  }
  const uint64_t total = backlog.operations() + backlog.withheld();
  if (total > lines.size()) lines.push_back(fmt::format("and {} more", total - lines.size()));
  return lines;
}

std::string Describe(const pb::Incident& incident, const connect::MountEntry& mount) {
  std::string kind(KindName(incident.kind()));
  std::ranges::replace(kind, '_', ' ');
  return fmt::format("{}: {}: {}", kind, connect::DisplayPath(mount, incident.path()),
                     incident.detail());
}

Json ToJson(const pb::Backlog& backlog) {
  Json items = Json::Array();
  for (const pb::Backlog::Item& item : backlog.items()) {
    items.Append(Json::Object().Set("path", Rooted(item.path())).Set("error", item.error()));
  }
  Json json = Json::Object();
  json.Set("operations", backlog.operations())
      .Set("bytes", backlog.bytes())
      .Set("failing", backlog.failing())
      .Set("withheld", backlog.withheld())
      .Set("items", items);
  return json;
}

Json ToJson(const pb::Incident& incident) {
  Json json = Json::Object();
  json.Set("kind", KindName(incident.kind()))
      .Set("path", Rooted(incident.path()))
      .Set("detail", incident.detail())
      .Set("time_ns", incident.time_ns());
  return json;
}

}  // namespace pcache::cli
