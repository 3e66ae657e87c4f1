#include <algorithm>

#include "base/trace.h"
#include "cli/commands/commands.h"
#include "cli/connection.h"
#include "cli/json.h"
#include "cli/output.h"
#include "cli/session.h"
#include "cli/units.h"
#include "cli/watch/checkup.h"

namespace pcache::cli {
namespace {

// By Hop. Each is far above what a healthy one takes, even under load.
constexpr std::array<Duration, kHopCount> kSlowFrom = {250ms, 100ms, 250ms, 100ms,
                                                       250ms, 100ms, 1s};

std::string_view HopOf(const pb::Probe& probe) { return kHopNames.at(probe.hop()); }

// How far past its limit it is. Whatever is broken is worse than anything that is slow.
double Severity(const pb::Probe& probe) {
  if (!probe.error().empty()) return std::numeric_limits<double>::infinity();
  return static_cast<double>(probe.taken_ns()) /
         static_cast<double>(kSlowFrom.at(probe.hop()).count());
}

std::string_view VerdictOn(const pb::Probe& probe) {
  if (!probe.error().empty()) return "broken";
  return Severity(probe) > 1 ? "slow" : "ok";
}

Json ProbeJson(const pb::Probe& probe) {
  Json json = Json::Object();
  json.Set("hop", HopOf(probe))
      .Set("subject", probe.subject())
      .Set("verdict", VerdictOn(probe))
      .Set("taken_ns", probe.taken_ns())
      .Set("error", probe.error());
  return json;
}

void PrintCheckupJson(const Checkup& checkup, const pb::Probe* worst) {
  Json probes = Json::Array();
  for (const pb::Probe& probe : checkup.probes) probes.Append(ProbeJson(probe));
  Json notes = Json::Array();
  for (const std::string& note : checkup.notes) notes.Append(note);
  Json json = Json::Object();
  json.Set("healthy", worst == nullptr).Set("probes", probes).Set("notes", notes);
  if (worst != nullptr) json.Set("worst", ProbeJson(*worst));
  PrintLine(json.Render());
}

void PrintCheckup(const Checkup& checkup, const pb::Probe* worst) {
  for (const pb::Probe& probe : checkup.probes) {
    Print("{:<6}  {:<6} {:>8}  {}{}{}", VerdictOn(probe), HopOf(probe),
          probe.error().empty() ? FormatLatency(Duration(probe.taken_ns())) : "-", probe.subject(),
          probe.error().empty() ? "" : ": ", probe.error());
  }
  for (const std::string& note : checkup.notes) Print("note: {}", note);
  if (worst == nullptr) return Print("Every hop answers in good time.");
  Print("The {} is {}: {}", HopOf(*worst), VerdictOn(*worst), worst->subject());
}

Status RunDoctor(const Arguments& arguments) {
  const CancelScope interruptible = CancelOnInterrupt();
  const connect::MountTable table = PCACHE_TRY(connect::MountTable::Read());
  Checkup checkup = CheckUp(
      PCACHE_TRY(connect::FindTarget(table, ConnectionSettings(arguments), arguments.operands)));
  if (Cancelled()) return Fail(Code::kInterrupted, "interrupted");
  // A later version may probe hops that this one has not heard of.
  std::erase_if(checkup.probes, [](const pb::Probe& probe) { return probe.hop() >= kHopCount; });
  std::ranges::sort(checkup.probes, {},
                    [](const pb::Probe& probe) { return std::pair(probe.hop(), probe.subject()); });
  const auto found = std::ranges::max_element(checkup.probes, {}, Severity);
  const pb::Probe* worst =
      found != checkup.probes.end() && Severity(*found) > 1 ? &*found : nullptr;
  (arguments.IsOn("json") ? PrintCheckupJson : PrintCheckup)(checkup, worst);
  return worst == nullptr ? Status() : Reported();
}

}  // namespace

Command DoctorCommand() {
  return {.name = "doctor",
          .summary = "Probe each hop, and name the one that is slow or broken",
          .operands = "[DIR]",
          .max_operands = 1,
          .flags = {kJsonFlag, kClusterFlag},
          .run = RunDoctor};
}

}  // namespace pcache::cli
