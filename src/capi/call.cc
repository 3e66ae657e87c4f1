#include "capi/call.h"

#include <pcache/pcache.h>

#include <array>

#include "base/errno_of.h"
#include "base/text.h"

namespace pcache::capi {
namespace {

// It has no destructor, so that calls still work from those of the program's own objects.
struct ThreadState {
  int (*check)(void*) = nullptr;
  void* context = nullptr;
  bool checking = false;
  std::array<char, 2048> error{};
};

thread_local constinit ThreadState this_thread;

}  // namespace

Failure::Failure(const Error& error)
    : number(error.code == Code::kUnreachable ? ENOTCONN : ErrnoOf(error.code)),
      message(Printable(error.message)) {}

const char* KeepForCaller(std::string text) {
  thread_local std::string kept;
  kept = std::move(text);
  return kept.c_str();
}

bool InInterruptCheck() { return this_thread.checking; }

// The first check comes only after an interval, because it may be dear: Python's takes its lock.
bool Interruption::Poll() {
  ThreadState& thread = this_thread;
  if (happened_ || thread.check == nullptr || thread.checking) return happened_;
  const Instant now = Now();
  if (due_ && now < *due_) return false;
  // A little early, or a wait that polls at the same interval would check only every other time.
  if (!std::exchange(due_, now + (kCancelPollInterval * 9 / 10))) return false;
  thread.checking = true;
  happened_ = thread.check(thread.context) != 0;
  thread.checking = false;
  return happened_;
}

int Report(int number, std::string_view message) noexcept {
  auto& error = this_thread.error;
  // The cause comes last, so it is the start of a long message that goes.
  if (message.size() >= error.size()) message.remove_prefix(message.size() - error.size() + 1);
  error[message.copy(error.data(), message.size())] = '\0';
  return number;
}

}  // namespace pcache::capi

const char* pcache_version() { return PCACHE_VERSION; }

const char* pcache_last_error() { return pcache::capi::this_thread.error.data(); }

void pcache_set_interrupt_check(int (*check)(void* context), void* context) {
  pcache::capi::this_thread.check = check;
  pcache::capi::this_thread.context = context;
}
