#include "worker/cluster/demand.h"

#include <algorithm>
#include <cmath>

#include "cluster/stripes.h"

namespace pcache::worker {
namespace {

constexpr size_t kTrackedStripes = 8192;
// Any more stay as spare copies, which are the first to be evicted.
constexpr size_t kMaxExtraReplicas = 8192;
constexpr Duration kDemandHalfLife = 4s;
// Filling a replica costs one read, so spreading adds at most an eighth to the traffic.
constexpr double kReadsPerReplica = 8;
constexpr Duration kOwnershipReview = 5s;

}  // namespace

ByteRange Demand::Stripe::range() const { return {number * kStripeBytes, kStripeBytes}; }

Demand::Demand(cluster::View& view, WorkerId self, Cache& cache, Duration linger)
    : view_(view), self_(self), cache_(cache), linger_(linger), heat_(kTrackedStripes) {}

uint32_t Demand::NoteRemote(BlobId id, const pb::ReadBlobRequest& request, uint64_t bytes) {
  const Stripe stripe{id, StripeOf(request.offset())};
  const auto most = static_cast<uint32_t>(
      std::clamp<size_t>(view_.map()->serving_workers(), 1, cluster::kMaxSpread));
  // A small read costs more than its bytes, but a small file takes many readers to be a burden.
  const uint64_t cost = std::max(bytes, kBlockBytes) * std::clamp(request.spread(), 1U, most);
  const uint64_t whole = std::clamp(request.blob().size(), kLargeBlobBytes, kStripeBytes);
  const Instant now = Now();

  std::unique_lock lock(mutex_);
  Heat* heat = heat_.Find(stripe);
  const bool due = heat == nullptr || now - heat->reviewed_at > kOwnershipReview;
  if (heat == nullptr) heat = &heat_.Put(stripe, {.at = now});
  heat->reads *= std::exp2(std::chrono::duration<double>(heat->at - now) / kDemandHalfLife);
  heat->reads += static_cast<double>(cost) / static_cast<double>(whole);
  heat->at = now;
  if (due) heat->reviewed_at = now;
  const double wanted = std::ceil(heat->reads / kReadsPerReplica);
  if (const auto extra = extras_.find(stripe); extra != extras_.end()) extra->second = now;
  lock.unlock();

  if (due && !Claim(stripe) && HoldingOf(stripe).present_bytes == 0) {
    lock.lock();
    if (extras_.size() < kMaxExtraReplicas) extras_[stripe] = now;
    has_extras_ = true;
  }
  return static_cast<uint32_t>(std::clamp<double>(wanted, 1, most));
}

void Demand::NoteLocal(BlobId id, ByteRange range) {
  if (!has_extras_) return;
  const std::scoped_lock lock(mutex_);
  extras_.erase(extras_.lower_bound({id, StripeOf(range.offset)}),
                extras_.lower_bound({id, StripeOf(RoundUp(range.end(), kStripeBytes))}));
}

void Demand::ShedIdle() {
  std::vector<Stripe> idle;
  std::unique_lock lock(mutex_);
  const Instant limit = Now() - linger_;
  for (const auto& [stripe, wanted_at] : extras_) {
    if (wanted_at < limit) idle.push_back(stripe);
  }
  for (const Stripe& stripe : idle) {
    extras_.erase(stripe);
    heat_.Erase(stripe);
  }
  has_extras_ = !extras_.empty();
  lock.unlock();

  for (const Stripe& stripe : idle) {
    Volume* volume = cache_.HomeOf(stripe.blob);
    if (volume != nullptr && !Claim(stripe)) volume->Shed(stripe.blob, stripe.range());
  }
}

uint64_t Demand::CountExtras() {
  std::unique_lock lock(mutex_);
  const std::map<Stripe, Instant> extras = extras_;
  lock.unlock();
  return std::ranges::count_if(extras,
                               [&](const auto& extra) { return HoldingOf(extra.first).spare; });
}

bool Demand::Claim(const Stripe& stripe) {
  if (cluster::PlaceOf(*view_.map(), self_, stripe.blob, stripe.number) > 0) return false;
  if (Volume* volume = cache_.HomeOf(stripe.blob)) {
    volume->SetTenure(stripe.blob, stripe.range(), Tenure::kOwn);
  }
  return true;
}

Volume::Holding Demand::HoldingOf(const Stripe& stripe) {
  Volume* volume = cache_.HomeOf(stripe.blob);
  if (volume == nullptr) return {};
  return volume->Stat(stripe.blob, stripe.range()).value_or(Volume::Holding());
}

}  // namespace pcache::worker
