#pragma once

#include <memory>
#include <mutex>
#include <unordered_map>

#include "client/client.h"
#include "client/open_file.h"
#include "client/resumption.h"

namespace pcache::client {

// The files that a client has open, by inode. Thread-safe.
class OpenFiles {
 public:
  // `legacy` may be null.
  OpenFiles(const Services& services, const Legacy* legacy);

  [[nodiscard]] Result<std::unique_ptr<File>> Open(const NodeRef& ref, Access access, bool created);

  [[nodiscard]] std::shared_ptr<OpenFile> Find(Ino ino);

  // The node's attributes, with this client's uncommitted changes.
  [[nodiscard]] Attributes AttributesOf(const Snapshot& node);

  // Commits the file's changes, if it is open and has any.
  [[nodiscard]] Status Commit(Ino ino);
  [[nodiscard]] Status CommitAll();
  // Commits changes that have waited long enough, and follows renames by other clients.
  void Tend();

  // The file may have lost its last name; 0 means any file.
  void NoteUnlinked(Ino ino);
  // The open files that may have no name, which the master must keep.
  [[nodiscard]] std::vector<Ino> Held();

  // For File: one open has ended.
  void Release(Ino ino);

 private:
  struct Slot {
    size_t opens = 0;  // Including those still under way.
    bool unlinked = false;
    std::shared_ptr<OpenFile> file;
  };

  Result<std::shared_ptr<OpenFile>> Load(const NodeRef& ref);
  std::vector<std::shared_ptr<OpenFile>> All();

  const Services& services_;
  std::unordered_map<Ino, Inheritance> inherited_;
  std::mutex mutex_;  // Guards the two below; taken before a file's own mutex.
  std::unordered_map<Ino, Slot> slots_;
  // Those whose object was replaced outside. They may still have changes to commit.
  std::vector<std::weak_ptr<OpenFile>> displaced_;
};

}  // namespace pcache::client
