#include "origin/aws/credential_cache.h"

#include <algorithm>

#include "base/cancel.h"
#include "base/log.h"

namespace pcache::origin::aws {
namespace {

constexpr Duration kRenewalMargin = 15min;
// Keys with no expiry are looked up again too, since their file may be rotated.
constexpr Duration kRotationCheck = 1min;
// Spares the issuer when every request is being refused.
constexpr Duration kMinLoadInterval = 500ms;
constexpr Duration kRetryWhileUsable = 10s;

Duration TimeUntilReload(const Credentials& credentials, int64_t now_ns) {
  if (!credentials.expires_ns) return kRotationCheck;
  const Duration left(std::max(*credentials.expires_ns, now_ns) - now_ns);
  return std::max({left - kRenewalMargin, left / 2, kMinLoadInterval});
}

}  // namespace

Result<CredentialCache::Shared> CredentialCache::Get() {
  std::unique_lock lock(mutex_);
  if (!Usable()) PCACHE_TRY(AwaitLoader(lock));
  if (!loading_ && clock_.NowNs() >= reload_at_ns_) PCACHE_TRY(Load(lock));
  if (!current_) return std::unexpected(last_error_);
  return current_;
}

Result<bool> CredentialCache::Replace(const Credentials& refused, bool insist) {
  if (refused.anonymous()) return false;
  std::unique_lock lock(mutex_);
  const auto replaced = [&] { return current_ && !current_->SameKeyAs(refused); };
  const uint64_t loads_before = loads_;
  while (!replaced() && loads_ == loads_before) {
    if (Cancelled()) return Fail(Code::kInterrupted, "interrupted");
    if (!loading_ && Now() >= last_load_ + kMinLoadInterval) {
      PCACHE_TRY(Load(lock));
    } else if (insist || loading_) {
      loaded_.wait_for(lock, kCancelPollInterval);
    } else {
      break;
    }
  }
  if (!current_) return std::unexpected(last_error_);
  return replaced();
}

bool CredentialCache::Usable() const {
  return current_ && (!current_->expires_ns || clock_.NowNs() < *current_->expires_ns);
}

Status CredentialCache::AwaitLoader(std::unique_lock<std::mutex>& lock) {
  return WaitUntil(loaded_, lock, Instant::max(), [&] { return !loading_; });
}

Status CredentialCache::Load(std::unique_lock<std::mutex>& lock) {
  loading_ = true;
  lock.unlock();
  Result<Credentials> found = load_();
  lock.lock();
  loading_ = false;
  loaded_.notify_all();
  // One caller's cancellation says nothing about the issuer.
  if (Is(found, Code::kInterrupted)) return std::unexpected(std::move(found).error());

  ++loads_;
  last_load_ = Now();
  const int64_t now_ns = clock_.NowNs();
  if (found) {
    reload_at_ns_ = now_ns + TimeUntilReload(*found, now_ns).count();
    current_ = std::make_shared<const Credentials>(*std::move(found));
    return {};
  }
  last_error_ = std::move(found).error();
  if (Usable()) {
    LogWarning("keeping the present credentials: {}", last_error_.message);
  } else {
    current_.reset();
  }
  reload_at_ns_ = now_ns + (current_ ? kRetryWhileUsable : kMinLoadInterval).count();
  return {};
}

}  // namespace pcache::origin::aws
