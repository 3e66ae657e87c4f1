#pragma once

#include <algorithm>

#include "base/slash_path.h"
#include "dataset/names.h"
#include "jobs/datasets/context.h"
#include "jobs/datasets/shelf.h"

// The jobs on a dataset other than folding. Running one again, after a crash at any point, finishes
// it.
namespace pcache::jobs {

// Makes a version of the tar archives at or under the job's paths, and leaves them where they are.
[[nodiscard]] Status ImportTars(const DatasetContext& context);
// Makes known the datasets, or the one named, that are in the origin of the job's path.
[[nodiscard]] Status RecoverDatasets(const DatasetContext& context);
// Checks the origin's bytes of some versions, or all. Each damaged file is a failure.
[[nodiscard]] Status VerifyDataset(const DatasetContext& context);
// Removes some versions, or all, and frees what no version needs.
[[nodiscard]] Status RemoveDataset(const DatasetContext& context);
[[nodiscard]] Status TagDataset(const DatasetContext& context);

[[nodiscard]] inline Site SiteOf(const DatasetContext& context) {
  return {.master = context.client.master(),
          .origins = context.origins,
          .scratch_directory = context.scratch_directory,
          .job = context.job};
}

// A task that names no version is about them all.
[[nodiscard]] inline bool IsAskedFor(const pb::DatasetTask& task, uint64_t number) {
  return task.numbers().empty() || std::ranges::count(task.numbers(), number) > 0;
}

// Where a mount shows a dataset or one of its versions, for naming it in a failure.
[[nodiscard]] inline std::string PathInDatasets(std::string_view name, std::string_view version) {
  return ChildPath(fmt::format("/{}/{}", dataset::kDirectoryName, name), version);
}

}  // namespace pcache::jobs
