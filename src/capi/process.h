#pragma once

#include <cstdint>

// Living in someone else's process, which may fork or exit at any moment.
//
// A child uses nothing that it inherited of a connection, not even to free it: any lock there may
// be held by a thread that the child lacks. It builds its own; see PerProcess. What cannot be built
// again, because the whole process shares it, is only changed behind a ForkBarrier.
namespace pcache::capi {

// Changes in a forked child, and as the process exits. What was made in another era is abandoned.
[[nodiscard]] uint64_t Era();

// Whether the process is so far into exit that no connection can work.
[[nodiscard]] bool IsExiting();

// To be called before using a cluster. Exit frees OpenSSL's state, so our threads must stop first.
void StopBeforeOpenSslDoes();

}  // namespace pcache::capi
