#pragma once

#include <functional>
#include <span>
#include <string>

#include "base/thread_pool.h"
#include "client/client.h"

namespace pcache::jobs {

struct WalkEntry {
  std::string path;
  client::Node node;
};

// What to do with a tree. The functions are called from many threads, in no order.
struct Visitor {
  // Before a directory is listed, if set. An error is a failure of that directory, which is
  // skipped.
  std::function<Status(const WalkEntry&)> directory;
  // Everything else, at most `batch` at a time. After an error each is tried by itself.
  std::function<Status(std::span<const WalkEntry>)> files;
  std::function<void(const std::string& path, const Error&)> failure;
  size_t batch = 1;
  // Show a symbolic link to a file in the namespace as that file, under the link's path.
  bool follow_links = false;
  // Fill in `persisted`.
  bool with_state = false;
  // Unless empty, a directory that no path or link may leave; see jobs/scope.h.
  std::string scope;
};

// Walks trees in parallel, in memory that does not grow with their size. What is removed meanwhile
// is passed over. Destruction cancels what is left. For one thread at a time.
class Walk {
 public:
  Walk(client::Client& client, Visitor visitor, size_t threads);

  // Starts on a file or a tree; a missing one is a failure. Waits while the walk is far behind.
  [[nodiscard]] Status Add(std::string path);
  // Waits for everything added. Like Add, it fails only if the caller is cancelled.
  [[nodiscard]] Status Finish();

 private:
  void Spawn(const std::function<void()>& task);
  void VisitRoot(const std::string& path);
  void VisitDirectory(const WalkEntry& directory);
  [[nodiscard]] Status ListDirectory(const WalkEntry& directory);
  void VisitFiles(std::vector<WalkEntry> files);
  void Report(const std::string& path, const Error& error);

  client::Client& client_;
  const Visitor visitor_;
  ThreadPool pool_;  // Last, so that its threads end first.
};

}  // namespace pcache::jobs
