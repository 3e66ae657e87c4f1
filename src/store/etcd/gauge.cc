#include "store/etcd/gauge.h"

#include "base/log.h"

namespace pcache::store::etcd {

Gauge::Gauge(Client& client, uint64_t quota_bytes)
    : client_(client),
      assumed_quota_bytes_(quota_bytes),
      quota_bytes_(quota_bytes),
      thread_("etcd-gauge", [this] {
        const Result<Usage> usage = Measure();
        if (!usage) LogDebug("measure etcd: {}", usage.error().message);
        return Duration(Is(usage, Code::kDenied) ? 1min : 1s);
      }) {}

Usage Gauge::UsageOf(const pb::StatusReply& status) const {
  return {status.used_bytes(),
          status.quota_bytes() != 0 ? status.quota_bytes() : assumed_quota_bytes_};
}

bool Gauge::IsNearlyFull(const Usage& usage) {
  return usage.quota_bytes != 0 && usage.used_bytes >= usage.quota_bytes / 10 * 9;
}

Result<Usage> Gauge::Measure() {
  unmeasured_bytes_ = 0;
  const Usage usage = UsageOf(PCACHE_TRY(client_.StatusOfAny()));
  used_bytes_ = usage.used_bytes;
  quota_bytes_ = usage.quota_bytes;
  return usage;
}

Status Gauge::CheckRoom() const {
  const Usage usage{used_bytes_, quota_bytes_};
  if (!IsNearlyFull(usage)) return {};
  return Fail(Code::kNoSpace,
              "etcd is full, with {} of {} MiB in use; delete files, or raise its "
              "--quota-backend-bytes and tell PCache the new quota",
              usage.used_bytes / kMiB, usage.quota_bytes / kMiB);
}

void Gauge::Wrote(const Commit& commit) {
  uint64_t bytes = 0;
  for (const auto& [key, value] : commit.mutations)
    bytes += key.size() + (value ? value->size() : 0);
  const uint64_t step = quota_bytes_ / 128;
  const uint64_t before = unmeasured_bytes_.fetch_add(bytes);
  if (before < step && before + bytes >= step) thread_.Wake();
}

}  // namespace pcache::store::etcd
