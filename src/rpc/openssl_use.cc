#include "rpc/openssl_use.h"

#include <openssl/crypto.h>
#include <unistd.h>

#include "base/fork_barrier.h"

namespace pcache::rpc {
namespace {

bool openssl_ended = false;  // Set while every barrier is excluded.

// OpenSSL would do this by itself as the thread ends, taking a lock outside of any barrier.
struct OpenSslThreadState {
  OpenSslThreadState() = default;
  ~OpenSslThreadState() {
    const ForkBarrier barrier;
    if (!openssl_ended) OPENSSL_thread_stop();
  }
  OpenSslThreadState(const OpenSslThreadState&) = delete;
  OpenSslThreadState& operator=(const OpenSslThreadState&) = delete;
};

}  // namespace

OpenSslUse::OpenSslUse() {
  ForkBarrier::Raise();
  if (openssl_ended) {
    ForkBarrier::Lower();
    while (true) pause();
  }
  thread_local const OpenSslThreadState kState;
}

OpenSslUse::~OpenSslUse() { ForkBarrier::Lower(); }

void OpenSslUse::EndAll() {
  ForkBarrier::Exclude();
  openssl_ended = true;
  ForkBarrier::Readmit();
}

}  // namespace pcache::rpc
