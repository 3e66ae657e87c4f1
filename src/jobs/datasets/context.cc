#include "jobs/datasets/context.h"

namespace pcache::jobs {

void NoteVersion(Tally& tally, std::string_view name, uint64_t number) {
  static constexpr int kMaxReportedVersions = 100;
  tally.Update([&](pb::Job::Progress& progress) {
    if (progress.versions_size() < kMaxReportedVersions) {
      progress.add_versions(fmt::format("{}@v{}", name, number));
    }
  });
}

void NoteStoredBytes(Tally& tally, uint64_t bytes) {
  tally.Update([&](pb::Job::Progress& progress) {
    progress.set_stored_bytes(progress.stored_bytes() + bytes);
  });
}

}  // namespace pcache::jobs
