#pragma once

#include <string>
#include <string_view>

#include "dataset/spool.h"
#include "jobs/datasets/fold/inventory.h"
#include "origin/origin.h"

namespace pcache::jobs::fold {

// A tar archive under construction, in a scratch file. For one thread at a time.
class Pack {
 public:
  Pack(const std::string& scratch_directory, uint64_t target_bytes)
      : file_(scratch_directory), target_bytes_(target_bytes) {}

  // Whether it should end before the file at `path`. It goes on to the end of a sample, as
  // WebDataset groups them, unless that would take it to twice its target.
  [[nodiscard]] bool EndsBefore(std::string_view path) const;

  [[nodiscard]] Status Add(const Item& file, pb::FoldPlace place, std::string_view bytes);
  // The upload is good while the pack lives.
  [[nodiscard]] origin::Upload Finish();

  [[nodiscard]] pb::FoldNote& note() { return note_; }

 private:
  dataset::Spool file_;
  const uint64_t target_bytes_;
  pb::FoldNote note_;
};

}  // namespace pcache::jobs::fold
