#include "base/start_thread.h"

#include <pthread.h>

#include <csignal>

namespace pcache {
namespace {

class SignalsBlocked {
 public:
  SignalsBlocked() {
    sigset_t blocked;
    sigfillset(&blocked);
    for (const int own : {SIGSEGV, SIGBUS, SIGFPE, SIGILL, SIGTRAP, SIGSYS})
      sigdelset(&blocked, own);
    pthread_sigmask(SIG_BLOCK, &blocked, &before_);
  }
  ~SignalsBlocked() { pthread_sigmask(SIG_SETMASK, &before_, nullptr); }
  SignalsBlocked(const SignalsBlocked&) = delete;
  SignalsBlocked& operator=(const SignalsBlocked&) = delete;

 private:
  sigset_t before_{};
};

}  // namespace

std::thread StartThread(std::move_only_function<void()> body) {
  // The mask is inherited. One that the thread set itself would come a moment too late.
  const SignalsBlocked meanwhile;
  return std::thread(std::move(body));
}

}  // namespace pcache
