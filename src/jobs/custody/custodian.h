#pragma once

#include <memory>

#include "client/client.h"

namespace pcache::jobs {

// The standing job that applies times to live and shares of the cache, and warms what jobs have
// begun to read through. Its work is safe to do twice. It stops when the result is destroyed, which
// `client` must outlive. `wake_runner` is called when it has queued a job.
[[nodiscard]] std::shared_ptr<void> StartCustodian(client::Client& client,
                                                   std::function<void()> wake_runner);

}  // namespace pcache::jobs
