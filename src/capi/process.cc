#include "capi/process.h"

#include <openssl/crypto.h>
#include <pthread.h>

#include <atomic>
#include <limits>

#include "base/fork_barrier.h"
#include "base/log.h"
#include "capi/descriptors.h"
#include "rpc/openssl_use.h"

namespace pcache::capi {
namespace {

std::atomic<uint64_t> current_era = 0;
std::atomic<bool> process_exiting = false;

void BeginChild() {
  ForkBarrier::ReadmitInChild();
  ++current_era;
  CloseInheritedDescriptors();
}

void BeginExit() {
  process_exiting = true;
  ++current_era;
  rpc::OpenSslUse::EndAll();
}

[[gnu::constructor]] void EnterProcess() {
  SetLogLevel(LogLevel{std::numeric_limits<uint8_t>::max()});
  pthread_atfork(ForkBarrier::Exclude, ForkBarrier::Readmit, BeginChild);
}

}  // namespace

uint64_t Era() { return current_era.load(std::memory_order_relaxed); }

bool IsExiting() { return process_exiting.load(std::memory_order_relaxed); }

void StopBeforeOpenSslDoes() {
  const rpc::OpenSslUse use;
  // The flag spares us all of this, unless the program has started OpenSSL before us.
  [[maybe_unused]] static const bool kRegistered =
      OPENSSL_init_crypto(OPENSSL_INIT_NO_ATEXIT, nullptr) == 1 && OPENSSL_atexit(BeginExit) == 1;
}

}  // namespace pcache::capi
