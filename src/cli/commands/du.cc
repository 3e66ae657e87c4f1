#include <mutex>
#include <unordered_set>

#include "cli/commands/commands.h"
#include "cli/json.h"
#include "cli/output.h"
#include "cli/progress.h"
#include "cli/session.h"
#include "cli/units.h"
#include "jobs/walk.h"

namespace pcache::cli {
namespace {

constexpr size_t kDuThreads = 16;
constexpr size_t kDuBatch = 500;

struct Usage {
  uint64_t files = 0;
  uint64_t directories = 0;
  uint64_t bytes = 0;
  uint64_t data_bytes = 0;  // The rest count these, which leave out holes.
  uint64_t cached_bytes = 0;
  uint64_t persisted_bytes = 0;
  uint64_t pinned_bytes = 0;
  uint64_t pending_files = 0;
};

// Adds up a tree, counting a file with several names once. Thread-safe.
class UsageMeter {
 public:
  explicit UsageMeter(client::Client& client) : client_(client) {}

  Status AddDirectory(const jobs::WalkEntry& /*directory*/) {
    const std::scoped_lock lock(mutex_);
    ++usage_.directories;
    return {};
  }

  Status AddFiles(std::span<const jobs::WalkEntry> entries) {
    std::vector<client::NodeRef> refs;
    for (const jobs::WalkEntry& entry : entries) {
      if (entry.node.is_file()) refs.push_back(entry.node.ref);
    }
    const std::vector<client::Residency> residencies = PCACHE_TRY(client_.GetResidency(refs));
    const std::scoped_lock lock(mutex_);
    size_t next = 0;
    for (const jobs::WalkEntry& entry : entries) {
      if (entry.node.is_file()) Add(entry.node, residencies.at(next++));
    }
    progress_.Update("listing: found " + Count(usage_.files, "file"), 0, 0);
    return {};
  }

  // Once the walk is over.
  [[nodiscard]] const Usage& usage() const { return usage_; }

 private:
  void Add(const client::Node& file, const client::Residency& residency) {
    if (file.attributes.nlink > 1 && !linked_.insert(file.ref.ino).second) return;
    ++usage_.files;
    usage_.bytes += file.attributes.size;
    usage_.data_bytes += residency.data_bytes;
    usage_.cached_bytes += residency.cached_bytes;
    if (residency.pinned) usage_.pinned_bytes += residency.data_bytes;
    if (file.persisted) {
      usage_.persisted_bytes += residency.data_bytes;
    } else {
      ++usage_.pending_files;
    }
  }

  client::Client& client_;
  Progress progress_;
  std::mutex mutex_;  // Guards the rest.
  Usage usage_;
  std::unordered_set<Ino> linked_;
};

// A total that lacks a directory would mislead, so any failure fails it.
Result<Usage> MeasureUsage(const Session& session, const std::string& path) {
  UsageMeter meter(session.client());
  Failures failures;
  jobs::Walk walk(session.client(),
                  {.directory = std::bind_front(&UsageMeter::AddDirectory, &meter),
                   .files = std::bind_front(&UsageMeter::AddFiles, &meter),
                   .failure =
                       [&](const std::string& failed, const Error& error) {
                         failures.Note(session.Display(failed), std::unexpected(error));
                       },
                   .batch = kDuBatch,
                   .with_state = true},
                  kDuThreads);
  PCACHE_TRY(walk.Add(path));
  PCACHE_TRY(walk.Finish());
  PCACHE_TRY(failures.Outcome());
  return meter.usage();
}

Status ReportUsage(const Session& session, std::string_view operand, Json* reports) {
  const std::string path = PCACHE_TRY(session.PathOf(operand));
  const Usage usage = PCACHE_TRY(MeasureUsage(session, path));
  if (reports == nullptr) {
    Print("{} in {}: {}% cached, {}% persisted, {} pinned  {}", FormatSize(usage.bytes),
          Count(usage.files, "file"), Percent(usage.cached_bytes, usage.data_bytes),
          Percent(usage.persisted_bytes, usage.data_bytes), FormatSize(usage.pinned_bytes),
          session.Display(path));
    return {};
  }
  reports->Append(Json::Object()
                      .Set("path", path)
                      .Set("files", usage.files)
                      .Set("directories", usage.directories)
                      .Set("bytes", usage.bytes)
                      .Set("data_bytes", usage.data_bytes)
                      .Set("cached_bytes", usage.cached_bytes)
                      .Set("persisted_bytes", usage.persisted_bytes)
                      .Set("pinned_bytes", usage.pinned_bytes)
                      .Set("pending_files", usage.pending_files));
  return {};
}

Status RunDu(const Arguments& arguments) {
  const auto session = PCACHE_TRY(Session::Open(arguments, arguments.operands));
  const bool json = arguments.IsOn("json");
  Failures failures;
  Json reports = Json::Array();
  for (const std::string& operand : session->OrHere(arguments.operands)) {
    failures.Note(operand, ReportUsage(*session, operand, json ? &reports : nullptr));
  }
  if (json) PrintLine(reports.Render());
  return failures.Outcome();
}

}  // namespace

Command DuCommand() {
  return {.name = "du",
          .summary = "Add up a tree: its size, and the shares cached, persisted and pinned",
          .operands = "[PATH...]",
          .max_operands = Command::kAny,
          .flags = {kJsonFlag, kClusterFlag},
          .run = RunDu};
}

}  // namespace pcache::cli
