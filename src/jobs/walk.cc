#include "jobs/walk.h"

#include "base/cancel.h"
#include "base/slash_path.h"
#include "jobs/scope.h"

namespace pcache::jobs {

Walk::Walk(client::Client& client, Visitor visitor, size_t threads)
    : client_(client), visitor_(std::move(visitor)), pool_("walk", threads, 4 * threads) {}

Status Walk::Add(std::string path) {
  return pool_.Submit([this, path = std::move(path)] { VisitRoot(path); });
}

Status Walk::Finish() {
  PCACHE_TRY(pool_.Drain());
  if (Cancelled()) return Fail(Code::kInterrupted, "interrupted");
  return {};
}

// With the queue full a thread does the work itself, which bounds memory and cannot deadlock.
void Walk::Spawn(const std::function<void()>& task) {
  if (!Cancelled() && !pool_.TrySubmit(task)) task();
}

void Walk::VisitRoot(const std::string& path) {
  auto node = ResolveWithin(client_, visitor_.scope, path, /*follow=*/true);
  if (!node) {
    if (!Cancelled()) visitor_.failure(path, node.error());
    return;
  }
  WalkEntry root{.path = path, .node = *std::move(node)};
  if (root.node.is_directory()) {
    VisitDirectory(root);
  } else {
    VisitFiles({std::move(root)});
  }
}

void Walk::VisitDirectory(const WalkEntry& directory) {
  if (const Status listed = ListDirectory(directory); !listed)
    Report(directory.path, listed.error());
}

Status Walk::ListDirectory(const WalkEntry& directory) {
  if (visitor_.directory) PCACHE_TRY(visitor_.directory(directory));
  std::string after;
  for (bool more = true; more && !Cancelled();) {
    client::DirectoryPage page =
        PCACHE_TRY(client_.ReadDirectory(directory.node.ref, after, visitor_.with_state));
    more = page.more;
    std::vector<WalkEntry> files;
    const auto hand_over = [&] {
      Spawn([this, batch = std::exchange(files, {})]() mutable { VisitFiles(std::move(batch)); });
    };
    for (client::Node& node : page.nodes) {
      after = node.ref.name;
      WalkEntry entry{.path = ChildPath(directory.path, after), .node = std::move(node)};
      if (entry.node.is_directory()) {
        Spawn([this, entry = std::move(entry)] { VisitDirectory(entry); });
        continue;
      }
      files.push_back(std::move(entry));
      if (files.size() >= visitor_.batch) hand_over();
    }
    if (!files.empty()) hand_over();
  }
  return {};
}

void Walk::VisitFiles(std::vector<WalkEntry> files) {
  for (WalkEntry& file : files) {
    if (!visitor_.follow_links || !S_ISLNK(file.node.attributes.mode)) continue;
    const auto target = ResolveWithin(client_, visitor_.scope, file.path, /*follow=*/true);
    if (target && target->is_file()) file.node = *target;
    // A link that leads nowhere, or out of the namespace, is just a link.
    if (Is(target, Code::kUnavailable) || Is(target, Code::kUnreachable) ||
        Is(target, Code::kDenied)) {
      Report(file.path, target.error());
    }
  }
  const Status visited = visitor_.files(files);
  if (visited) return;
  if (files.size() == 1) {
    Report(files.front().path, visited.error());
    return;
  }
  for (const WalkEntry& file : files) {
    if (const Status alone = visitor_.files({&file, 1}); !alone) Report(file.path, alone.error());
  }
}

void Walk::Report(const std::string& path, const Error& error) {
  if (Cancelled()) return;
  const bool maybe_removed = error.code == Code::kStale || error.code == Code::kNotFound;
  if (maybe_removed &&
      Is(ResolveWithin(client_, visitor_.scope, path, /*follow=*/false), Code::kNotFound))
    return;
  visitor_.failure(path, error);
}

}  // namespace pcache::jobs
