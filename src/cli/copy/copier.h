#pragma once

#include <atomic>
#include <string>

#include "base/thread_pool.h"
#include "cli/copy/tree.h"
#include "cli/output.h"
#include "cli/progress.h"

namespace pcache::cli {

// Copies files and trees, several files at once, keeping holes and symbolic links. A file that is
// already there is replaced only by a complete copy, and an incomplete one is removed.
class Copier {
 public:
  // For `moving`, modes and times are kept exactly, and files are synced so that their source may
  // go.
  Copier(bool moving, Failures& failures);
  ~Copier();
  Copier(const Copier&) = delete;
  Copier& operator=(const Copier&) = delete;

  // Starts making `to_path` a copy of `source`. The trees must outlive the copier.
  void Copy(Tree& from, const Tree::Entry& source, Tree& to, const std::string& to_path);
  // Waits for the copies. Fails only if the caller is cancelled.
  [[nodiscard]] Status Finish();

  [[nodiscard]] uint64_t files() const { return files_; }
  [[nodiscard]] uint64_t bytes() const { return bytes_; }

 private:
  struct Transfer {
    Tree& from;
    Tree::Entry source;
    Tree& to;
    std::string to_path;
  };

  void Note(const Transfer& transfer, const Status& status);
  [[nodiscard]] Status CopyDirectory(const Transfer& transfer);
  [[nodiscard]] Status CopyLeaf(const Transfer& transfer);
  [[nodiscard]] Status MakeLeaf(const Transfer& transfer, const std::string& path, uint32_t mode,
                                bool& made);
  [[nodiscard]] Status Pump(Tree::Reader& reader, Tree::Writer& writer);
  [[nodiscard]] uint32_t NewMode(const Tree::Entry& source) const;

  const bool moving_;
  const uint32_t umask_;
  Failures& failures_;
  Progress progress_;
  std::atomic<uint64_t> files_ = 0;
  std::atomic<uint64_t> bytes_ = 0;
  std::atomic<uint64_t> found_bytes_ = 0;
  ThreadPool pool_;  // Last, so that its threads end first.
};

}  // namespace pcache::cli
