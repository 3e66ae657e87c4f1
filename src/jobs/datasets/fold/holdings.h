#pragma once

#include <atomic>
#include <optional>
#include <string>
#include <vector>

#include "jobs/datasets/fold/inventory.h"
#include "jobs/datasets/shelf.h"

namespace pcache::jobs::fold {

// The objects that a new version may use, and the bytes that need not be stored again: those of its
// parent, and those that an earlier run of the job stored. Thread-safe between Load and Seal.
class Holdings {
 public:
  Holdings(Draft& draft, const std::string& scratch_directory, uint64_t memory_bytes)
      : draft_(draft),
        places_(scratch_directory, memory_bytes),
        objects_(scratch_directory, memory_bytes) {}

  [[nodiscard]] Status Load();

  // Without reading the file.
  [[nodiscard]] Result<std::optional<pb::FoldPlace>> FindByStamp(const Item& file) const;
  // For a file that has been measured. The result has its stamp.
  [[nodiscard]] Result<std::optional<pb::FoldPlace>> FindByDigest(
      const std::string& path, const pb::FoldPlace& measured) const;

  // Stores an object, tells the next run so, and returns its number. `note` has its members.
  [[nodiscard]] Result<uint64_t> Store(dataset::Object::Kind kind, origin::Upload upload,
                                       pb::FoldNote& note);

  // These three are for when everything is stored. Objects are numbered from 1.
  [[nodiscard]] Status Seal() { return objects_.Seal(); }
  [[nodiscard]] Result<dataset::Object> GetObject(uint64_t number) const;
  [[nodiscard]] bool IsInherited(uint64_t number) const { return number <= last_inherited_; }

 private:
  [[nodiscard]] Status LoadParent();
  [[nodiscard]] Result<std::vector<uint64_t>> InheritObjects(const dataset::Manifest& manifest);
  [[nodiscard]] Status LoadNotes();
  [[nodiscard]] Status LoadNote(const origin::Object& stored);
  [[nodiscard]] Result<uint64_t> AddObject(const pb::FoldObject& object);
  [[nodiscard]] Result<std::optional<pb::FoldPlace>> Find(const std::string& key) const;

  Draft& draft_;
  SortedTable places_;
  SortedTable objects_;
  std::atomic<uint64_t> last_object_ = 0;
  uint64_t last_inherited_ = 0;
};

}  // namespace pcache::jobs::fold
