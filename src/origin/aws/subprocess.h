#pragma once

#include <string>

#include "base/clock.h"
#include "base/result.h"

namespace pcache::origin::aws {

// Runs `command` through the shell and returns its standard output. Its standard error, which may
// hold secrets, is discarded. Fails with kDenied if it exits with an error; on timeout
// (kUnavailable) or cancellation it is killed together with its children.
[[nodiscard]] Result<std::string> CaptureOutput(const std::string& command, Duration timeout);

}  // namespace pcache::origin::aws
