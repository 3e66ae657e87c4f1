#include "master/listing/lister.h"

#include "base/cancel.h"
#include "base/log.h"
#include "master/keys.h"
#include "master/listing/drop.h"
#include "master/listing/fold.h"
#include "master/transact.h"

namespace pcache::master {
namespace {

constexpr size_t kListingThreads = 32;
constexpr size_t kMaxQueuedListings = 4096;
constexpr size_t kMaxPrefetchedPages = 16;

// How long a reader waits for a new listing when there is an old one to fall back on.
constexpr Duration kRelistPatience = 2s;

}  // namespace

Lister::Lister(Context& context)
    : context_(context),
      sidecars_(context),
      demanded_("list", kListingThreads, kMaxQueuedListings),
      prefetched_("list-ahead", kListingThreads, kMaxQueuedListings) {}

Status Lister::Run(const Errand& errand, Findings& findings) {
  const Ino ino = errand.directory.ino();
  if (errand.kind == Errand::Kind::kRecord) return Record(errand.directory);
  PCACHE_TRY(errand.kind == Errand::Kind::kList ? AwaitListing(errand, findings)
                                                : AwaitRelisting(ino));
  findings.relisted.insert(ino);
  return {};
}

Status Lister::Record(const pb::Inode& directory) {
  const pb::Name& name = directory.names(0);
  PCACHE_TRY(Transact(context_, [&](Tree& tree) -> Status {
    const auto parent = PCACHE_TRY(tree.GetInode(name.parent()));
    if (!parent || !parent->has_source()) return {};
    // Without a listing the directory was found by a probe, which is not worth repeating.
    const auto listing = PCACHE_TRY(tree.txn().Get<pb::Listing>(keys::Listing(name.parent())));
    if (listing) {
      const auto listed =
          PCACHE_TRY(FindListed(tree.txn(), context_.pages, name.parent(), *listing, name.name()));
      if (!listed || InoOf(name.parent(), *listed) != directory.ino()) return {};
    }
    if (PCACHE_TRY(tree.txn().Has(keys::Entry(name.parent(), name.name())))) return {};
    Child child{name.name(), {}, directory, true};
    child.entry.set_ino(directory.ino());
    child.entry.set_key(directory.source());
    return tree.Save(child);
  }));
  return {};
}

Status Lister::AwaitListing(const Errand& errand, Findings& findings) {
  const FlightPtr flight = Join(errand.directory.ino(), RecentNs());
  const bool one_name = !errand.name.empty();
  std::unique_lock lock(mutex_);
  {
    const Awaiting awaiting(flight->trace);
    PCACHE_TRY(WaitUntil(progress_, lock, Instant::max(),
                         [&] { return flight->outcome || (one_name && flight->pages > 0); }));
  }
  if (flight->outcome) {
    const Status& outcome = *flight->outcome;
    // A key may be readable although its directory, or a later page of it, cannot be listed.
    if (outcome || !one_name || (flight->pages == 0 && !Is(outcome, Code::kDenied))) return outcome;
  }
  std::shared_ptr<const SidecarItems> sidecar = flight->sidecar;
  lock.unlock();

  const InHop hop(Hop::kOrigin);
  if (!sidecar) {
    sidecar = std::make_shared<const SidecarItems>(
        PCACHE_TRY(sidecars_.Read(errand.directory, RecentNs())).items);
    const std::scoped_lock relock(mutex_);
    flight->sidecar = sidecar;
  }
  const auto item = sidecar->find(errand.name);
  findings.probed[{errand.directory.ino(), errand.name}] =
      WithSidecar(PCACHE_TRY(Probe(context_, errand.directory, errand.name)),
                  item == sidecar->end() ? nullptr : &item->second);
  return {};
}

Status Lister::AwaitRelisting(Ino directory) {
  const FlightPtr flight = Join(directory, RecentNs());
  std::unique_lock lock(mutex_);
  const Awaiting awaiting(flight->trace);
  // With the origin known to be in trouble, wait only as long as a healthy one would take.
  const Duration patience = origin_troubled_ ? kRelistPatience / 20 : kRelistPatience;
  const Status waited = WaitUntil(progress_, lock, flight->began + patience,
                                  [&] { return flight->outcome.has_value(); });
  if (Is(waited, Code::kInterrupted)) return waited;
  if (!waited && flight->pages == 0) origin_troubled_ = true;
  return {};
}

void Lister::StartListing(const pb::Inode& directory) { Join(directory.ino(), RecentNs()); }

Status Lister::Refresh(Ino directory) {
  const Instant asked = Now();
  const int64_t asked_ns = context_.clock.NowNs();
  while (true) {
    const FlightPtr flight = Join(directory, asked_ns);
    std::unique_lock lock(mutex_);
    PCACHE_TRY(
        WaitUntil(progress_, lock, Instant::max(), [&] { return flight->outcome.has_value(); }));
    if (flight->began >= asked && flight->sidecars_not_before_ns >= asked_ns) {
      return flight->outcome.value();
    }
  }
}

void Lister::Prefetch(Child directory) {
  prefetched_.TrySubmit([this, directory = std::move(directory)] {
    const Ino ino = directory.inode.ino();
    if (directory.folded && !Record(directory.inode)) return;
    const auto listed_ns = Compute<int64_t>(
        context_, [ino](Tree& tree) { return tree.txn().GetNumber(keys::ListedTime(ino)); });
    if (!listed_ns || context_.clock.NowNs() - *listed_ns < context_.link.refresh_ns()) return;

    const auto flight = std::make_shared<Flight>();
    flight->sidecars_not_before_ns = RecentNs();
    flight->wanted = false;
    {
      const std::scoped_lock lock(mutex_);
      if (origin_troubled_ || !flights_.emplace(ino, flight).second) return;
    }
    Fly(ino, *flight);
  });
}

Lister::FlightPtr Lister::Join(Ino directory, int64_t sidecars_not_before_ns) {
  const std::scoped_lock lock(mutex_);
  if (const auto found = flights_.find(directory); found != flights_.end()) {
    found->second->wanted = true;
    return found->second;
  }
  auto flight = std::make_shared<Flight>();
  flight->sidecars_not_before_ns = sidecars_not_before_ns;
  if (demanded_.TrySubmit([this, directory, flight] { Fly(directory, *flight); })) {
    flights_.emplace(directory, flight);
  } else {
    flight->outcome = Fail(Code::kUnavailable, "too many directories are waiting to be listed");
  }
  return flight;
}

void Lister::Fly(Ino directory, Flight& flight) {
  Status outcome = List(directory, flight);
  const std::scoped_lock lock(mutex_);
  if (!outcome && !origin_troubled_ && !Is(outcome, Code::kInterrupted)) {
    LogWarning("{}", outcome.error().message);
  }
  origin_troubled_ = Is(outcome, Code::kUnavailable);
  flight.outcome = std::move(outcome);
  flights_.erase(directory);
  progress_.notify_all();
}

Status Lister::List(Ino ino, Flight& flight) {
  const Trace::Scope traced(flight.trace, Hop::kMaster);
  PCACHE_TRY(AwaitRoomForListing(context_));
  const int64_t began_ns = context_.clock.NowNs();
  Transaction txn = PCACHE_TRY(Transaction::Begin(context_.store));
  const Findings none;
  Tree before(context_, txn, none);
  const auto directory = PCACHE_TRY(before.GetInode(ino));
  if (!directory || !directory->has_source()) return {};

  sidecars_.Anticipate(*directory, flight.sidecars_not_before_ns);
  Survey survey(context_.link, *directory);
  for (origin::ListRequest request{.prefix = directory->source()};;) {
    const InHop hop(Hop::kOrigin);
    const Result<origin::ListPage> page = context_.origin->List(request);
    if (!page) return Wrap(page.error(), "list " + PathOfKey(directory->source()));
    survey.Add(*page);
    if (page->next_token.empty()) break;
    request.token = page->next_token;
    const std::scoped_lock lock(mutex_);
    if (++flight.pages >= kMaxPrefetchedPages && !flight.wanted) return {};
    progress_.notify_all();
  }
  auto sidecar = PCACHE_TRY(sidecars_.Read(*directory, flight.sidecars_not_before_ns));
  survey.Finish(std::move(sidecar.items));
  return Fold(before, *directory, survey, std::min(began_ns, sidecar.as_of_ns));
}

int64_t Lister::RecentNs() const {
  return context_.clock.NowNs() - (context_.link.refresh_ns() / 4);
}

}  // namespace pcache::master
