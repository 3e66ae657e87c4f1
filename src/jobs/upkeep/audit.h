#pragma once

#include "client/client.h"

namespace pcache::jobs {

enum class Audit : uint8_t {
  kAfterRestart,  // Missing bytes never reached the disk, so files may be rolled back.
  kAfterDamage,
};

// Checks that the worker has every file's dirty bytes, and reports the files for which it does not.
[[nodiscard]] Status AuditDirtyFiles(client::LinkClient& client, Audit occasion);

}  // namespace pcache::jobs
