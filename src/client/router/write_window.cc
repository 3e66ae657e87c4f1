#include "client/router/write_window.h"

#include <algorithm>

#include "base/cancel.h"
#include "base/trace.h"
#include "base/written_blob.h"

namespace pcache::client {
namespace {

constexpr uint64_t kMaxParcelBytes = kMiB;
constexpr size_t kMaxStripeSenders = 16;
constexpr size_t kMaxSpareParcels = 8;

}  // namespace

// A stripe is queued at most once, and only while it has a byte in the window.
WriteWindow::WriteWindow(cluster::View& view, WorkerId home, uint64_t capacity_bytes,
                         Duration patience)
    : view_(view),
      home_(home),
      capacity_bytes_(std::max(capacity_bytes, kMaxParcelBytes)),
      patience_(patience),
      senders_("pcache-chains", kMaxStripeSenders, capacity_bytes_) {}

Result<bool> WriteWindow::Admit(BlobId id, uint64_t offset, const std::string& grant) {
  const std::scoped_lock lock(mutex_);
  if (offset == 0) blobs_.try_emplace(id, std::make_shared<Blob>());
  const auto found = blobs_.find(id);
  if (found == blobs_.end() || found->second->length != offset) {
    return Fail(Code::kInvalid, "byte {} is not the end of blob {}", offset, id.hex());
  }
  Blob& blob = *found->second;
  if (blob.failure) return std::unexpected(*blob.failure);
  blob.grant = grant;
  return home_ != 0 && blob.home_length == blob.length;
}

Status WriteWindow::Add(BlobId id, ByteView bytes, bool at_home) {
  const auto map = view_.map();
  const bool needed = !at_home || (map->CopiesOf(id) > 1 && map->serving_workers() > 1);
  Lock lock(mutex_);
  const BlobPtr blob = blobs_.at(id);
  if (at_home) blob->home_length += bytes.size();
  while (!bytes.empty()) {
    const size_t count =
        std::min({bytes.size(), kMaxParcelBytes, kStripeBytes - (blob->length % kStripeBytes)});
    PCACHE_TRY(AddToStripe(lock, id, blob, bytes.first(count), needed));
    bytes = bytes.subspan(count);
  }
  return {};
}

Status WriteWindow::AddToStripe(Lock& lock, BlobId id, const BlobPtr& blob, ByteView bytes,
                                bool needed) {
  if (const uint32_t index = StripeOf(blob->length); index == blob->stripes.size()) {
    blob->stripes.emplace_back(WriteChain(view_, traffic_, id, index));
  }
  Stripe& stripe = blob->stripes.back();
  if (!needed && stripe.sent == stripe.added) {
    stripe.sent = stripe.added += bytes.size();
    blob->length += bytes.size();
    return {};
  }

  const InHop hop(Hop::kPeer);
  PCACHE_TRY(WaitUntil(progressed_, lock, Instant::max(), [&] {
    if (used_bytes_ + bytes.size() <= capacity_bytes_) return true;
    for (const auto& [each_id, each] : blobs_) Hurry(each);
    return false;
  }));
  used_bytes_ += bytes.size();
  if (bytes.size() >= kMinParcelBytes) {
    std::string parcel;
    if (bytes.size() == kMaxParcelBytes && !spares_.empty()) {
      parcel = std::move(spares_.back());
      spares_.pop_back();
    }
    lock.unlock();
    parcel.assign(AsText(bytes));
    lock.lock();
    stripe.parcels.push_back(std::move(parcel));
  } else if (stripe.parcels.empty() || stripe.parcels.back().size() >= kMinParcelBytes) {
    stripe.parcels.emplace_back(AsText(bytes));
  } else {
    stripe.parcels.back().append(AsText(bytes));
  }
  stripe.added += bytes.size();
  blob->length += bytes.size();
  if (blob->failure) {
    GiveUp(*blob, *blob->failure);
    return std::unexpected(*blob->failure);
  }
  if (stripe.added == kStripeBytes || stripe.parcels.back().size() >= kMinParcelBytes) Hurry(blob);
  return {};
}

// Only a blob's last stripe can have bytes that are not due.
void WriteWindow::Hurry(const BlobPtr& blob) {
  if (blob->stripes.empty()) return;
  Stripe& stripe = blob->stripes.back();
  stripe.due = stripe.added;
  if (stripe.sending || stripe.parcels.empty()) return;
  stripe.sending = senders_.TrySubmit([this, blob, &stripe] { Send(*blob, stripe); });
  if (stripe.sending) ++blob->senders;
}

void WriteWindow::Send(Blob& blob, Stripe& stripe) {
  Lock lock(mutex_);
  while (!stripe.parcels.empty() && stripe.sent < stripe.due) {
    std::string bytes = std::move(stripe.parcels.front());
    stripe.parcels.pop_front();
    const size_t size = bytes.size();
    const WriteChain::Parcel parcel{stripe.sent, AsBytes(bytes),
                                    blob.home_length >= blob.length ? home_ : 0, blob.grant};
    lock.unlock();
    Status sent = stripe.chain.Send(parcel, patience_);
    lock.lock();
    if (size == kMaxParcelBytes && spares_.size() < kMaxSpareParcels)
      spares_.push_back(std::move(bytes));
    used_bytes_ -= size;
    if (sent) {
      stripe.sent += size;
      stripe.members = stripe.chain.members();
    } else {
      GiveUp(blob, std::move(sent).error());
    }
    progressed_.notify_all();
  }
  stripe.sending = false;
  --blob.senders;
  progressed_.notify_all();
}

void WriteWindow::GiveUp(Blob& blob, Error cause) {
  if (!blob.failure) blob.failure = std::move(cause);
  for (Stripe& stripe : blob.stripes) {
    for (const std::string& parcel : stripe.parcels) used_bytes_ -= parcel.size();
    stripe.parcels.clear();
  }
  progressed_.notify_all();
}

Status WriteWindow::Push(std::span<const BlobId> ids) {
  std::vector<std::pair<BlobPtr, const Stripe*>> awaited;
  std::vector<uint64_t> lengths;
  Lock lock(mutex_);
  for (const BlobId id : ids) {
    const auto found = blobs_.find(id);
    if (found == blobs_.end()) continue;
    const BlobPtr& blob = found->second;
    Hurry(blob);
    size_t left = blob->senders;
    for (auto stripe = blob->stripes.rbegin(); left > 0; ++stripe) {
      if (!stripe->sending) continue;
      awaited.emplace_back(blob, &*stripe);
      lengths.push_back(stripe->added);
      --left;
    }
  }
  const InHop hop(Hop::kPeer);
  for (size_t i = 0; i < awaited.size(); ++i) {
    const Stripe& stripe = *awaited[i].second;
    PCACHE_TRY(WaitUntil(progressed_, lock, Instant::max(),
                         [&] { return stripe.sent >= lengths[i] || !stripe.sending; }));
  }
  return {};
}

std::optional<std::string> WriteWindow::Forget(BlobId id) {
  const std::scoped_lock lock(mutex_);
  const auto entry = blobs_.extract(id);
  if (!entry) return std::nullopt;
  Blob& blob = *entry.mapped();
  GiveUp(blob, {Code::kConflict, "the blob is sealed"});
  return blob.home_length > 0 ? std::optional(blob.grant) : std::nullopt;
}

Result<std::optional<std::vector<WorkerId>>> WriteWindow::Recipients(BlobId id, uint32_t stripe,
                                                                     uint32_t length) {
  const std::scoped_lock lock(mutex_);
  const auto found = blobs_.find(id);
  if (found == blobs_.end() || stripe >= found->second->stripes.size()) return std::nullopt;
  const Blob& blob = *found->second;
  const bool at_home = blob.home_length >= (stripe * kStripeBytes) + length;
  if (blob.failure && !at_home && blob.stripes[stripe].sent < length) {
    return std::unexpected(*blob.failure);
  }
  std::vector<WorkerId> workers = blob.stripes[stripe].members;
  if (at_home && std::ranges::count(workers, home_) == 0) workers.push_back(home_);
  return workers;
}

std::string WriteWindow::GrantOf(BlobId id) {
  const std::scoped_lock lock(mutex_);
  const auto found = blobs_.find(id);
  return found != blobs_.end() ? found->second->grant : std::string();
}

}  // namespace pcache::client
