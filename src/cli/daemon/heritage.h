#pragma once

#include <sys/types.h>

#include "base/estate.h"
#include "client/legacy.h"

namespace pcache::cli {

// What a mount's daemon has from its supervisor.
struct Heritage {
  Estate& estate;
  client::Legacy& legacy;
  int connection = -1;  // To the kernel, if the estate is resuming.
  pid_t supervisor = 0;
  // It follows a crash, so its settings are the last daemon's and are known to work.
  bool after_crash = false;
};

}  // namespace pcache::cli
