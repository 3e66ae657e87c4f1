#include "client/readings.h"

#include "rpc/care_methods.h"

namespace pcache::client {
namespace {

constexpr size_t kWatchedDirectories = 4096;
// Two misses that are further apart are no pattern, and a directory is told of no more often.
constexpr Duration kSightingLifetime = 5min;

}  // namespace

Readings::Readings(Session& session)
    : session_(session), directories_(kWatchedDirectories), teller_("readings", 1, 256) {}

void Readings::NoteMiss(const NodeRef& file) {
  if (!session_.auto_warm()) return;
  const std::scoped_lock lock(mutex_);
  Sighting* seen = directories_.Find(file.parent);
  if (seen == nullptr || Now() - seen->began > kSightingLifetime) {
    directories_.Put(file.parent, {.first_file = file.ino, .began = Now()});
  } else if (!seen->told && seen->first_file != file.ino) {
    seen->told = teller_.TrySubmit([this, directory = file.parent] {
      pb::NodeRef ref;
      ref.set_ino(directory);
      std::ignore = session_.master().Call(rpc::kNoteReading, ref);  // It is only a hint.
    });
  }
}

}  // namespace pcache::client
