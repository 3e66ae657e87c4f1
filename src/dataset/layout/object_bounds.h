#pragma once

#include <string>
#include <vector>

#include "dataset/entries.h"
#include "dataset/spool.h"

namespace pcache::dataset::layout {

// Checks, in bounded memory, that files lie inside objects whose sizes may come later.
class ObjectBounds {
 public:
  explicit ObjectBounds(const std::string& scratch_directory)
      : sizes_(scratch_directory), displaced_(scratch_directory) {}

  [[nodiscard]] uint64_t object_count() const { return sizes_.size() / sizeof(uint64_t); }

  void AddObject(uint64_t size);
  void AddUse(ObjectIndex object, uint64_t end);
  // Once, last. Fails with kInvalid.
  [[nodiscard]] Status Check();

 private:
  struct Use {
    uint64_t object = 0;
    uint64_t end = 0;  // The furthest so far; 0 if there has been none.
  };

  void Displace(Use& use);

  Spool sizes_;
  std::vector<Use> recent_;  // By the low bits of the object's number.
  Spool displaced_;
};

}  // namespace pcache::dataset::layout
