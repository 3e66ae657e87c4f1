#pragma once

#include "proto/job.pb.h"

// What the table of jobs and their runners must agree on about jobs on datasets.
namespace pcache::rpc {

[[nodiscard]] inline bool WorksOnDatasets(pb::Job::Kind kind) {
  return kind >= pb::Job::FOLD && kind <= pb::Job::RECORD_TAGS;
}

// Whether two jobs must not run at once: one could free what the other builds on. A job that names
// no dataset may touch any.
[[nodiscard]] inline bool ShareDataset(const pb::Job& one, const pb::Job& other) {
  if (one.id() == other.id() || !WorksOnDatasets(one.kind()) || !WorksOnDatasets(other.kind())) {
    return false;
  }
  const std::string& name = one.dataset().name();
  const std::string& other_name = other.dataset().name();
  return name.empty() || other_name.empty() || name == other_name;
}

}  // namespace pcache::rpc
