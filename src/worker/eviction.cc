#include "worker/eviction.h"

#include <algorithm>
#include <utility>

#include "worker/layout.h"

namespace pcache::worker {
namespace {

// The window scores almost no hits in epochs, so its share is what they lose.
constexpr uint64_t kWindowShare = 16;
constexpr uint64_t kMaxWindowBytes = 8 * kGiB;
constexpr uint64_t kTicksPerCacheful = 16384;
// Read-ahead is given up once this many windows of other data have been read.
constexpr uint64_t kAheadLifetime = 4;
// The horizon sinks by this fraction with each file that is reopened sooner.
constexpr uint64_t kHorizonDecay = 1024;

constexpr uint64_t Spare(uint64_t have, uint64_t taken) { return have - std::min(have, taken); }

bool IsPastWindow(Eviction::Queue queue) {
  using enum Eviction::Queue;
  return queue == kOnce || queue == kReused || queue == kSpare || queue == kFavourite;
}

}  // namespace

void Eviction::Configure(uint64_t capacity, uint64_t max_items, uint64_t history_bytes) {
  limit_ = capacity;
  // Where the index fills before the disk does, an item costs its share of the index.
  min_cost_ = std::min(capacity / std::max<uint64_t>(max_items, 1), kChunkBytes);
  tick_bytes_ = std::max<uint64_t>(capacity / kTicksPerCacheful, 1);
  max_ghosts_ = std::max<uint64_t>(std::min(history_bytes / sizeof(Ghost), capacity / kKiB), 1);
}

uint64_t Eviction::Evictable() const { return Spare(limit_, CostOf(Queue::kHeld)); }

uint64_t Eviction::Window() const {
  // Read-ahead needs a chunk to read while another lands, however small the cache.
  const uint64_t least = reads_ahead_ ? std::min(2 * kChunkBytes, limit_ / 2) : 0;
  return std::min(std::clamp(limit_ / kWindowShare, least, kMaxWindowBytes), Evictable());
}

void Eviction::Move(Item& item, Queue queue) {
  if (item.queue_ != Queue::kNone) {
    List& from = ListOf(item.queue_);
    (item.older_ != nullptr ? item.older_->newer_ : from.oldest) = item.newer_;
    (item.newer_ != nullptr ? item.newer_->older_ : from.newest) = item.older_;
    from.cost -= item.cost_;
  }
  item.queue_ = queue;
  if (queue == Queue::kNone) return;
  List& to = ListOf(queue);
  item.older_ = to.newest;
  item.newer_ = nullptr;
  (to.newest != nullptr ? to.newest->newer_ : to.oldest) = &item;
  to.newest = &item;
  to.cost += item.cost_;
}

void Eviction::Admit(Item& item) {
  if (item.spare()) {
    Move(item, item.hot() ? Queue::kFavourite : Queue::kSpare);
  } else {
    Move(item, item.uses_ > 1 ? Queue::kReused : Queue::kOnce);
  }
}

void Eviction::Add(Item& item, uint64_t key) {
  item = {};
  if (!ghosts_.empty()) {
    const Ghost& ghost = ghosts_[key % ghosts_.size()];
    if (ghost.tag == key >> 32) {
      item.uses_ = ghost.uses;
      std::ranges::copy(ghost.used_at, item.used_at_.begin());
    }
  }
  Move(item, Queue::kHeld);
}

void Eviction::Resize(Item& item, uint64_t bytes) {
  List& list = ListOf(item.queue_);
  list.cost -= item.cost_;
  item.cost_ = static_cast<uint32_t>(std::max(bytes, min_cost_));
  list.cost += item.cost_;
}

void Eviction::Place(Item& item, Arrival arrival) {
  const bool in_main = IsPastWindow(item.queue_);
  item.touched_at_ = now();
  switch (arrival) {
    case Arrival::kReadAhead:
      reads_ahead_ = true;
      [[fallthrough]];
    case Arrival::kDemand:
      Move(item, in_main ? item.queue_ : Queue::kAhead);
      break;
    case Arrival::kWritten:
      Advance(item.cost_);
      [[fallthrough]];
    case Arrival::kReturned:
      if (item.uses_ == 0) CountUse(item, false);
      Admit(item);
      break;
    case Arrival::kGuess:
      Move(item, in_main ? item.queue_ : (item.spare() ? Queue::kSpare : Queue::kOnce));
      break;
    case Arrival::kWarm:
    case Arrival::kPromotion:
      Move(item, Queue::kReused);
      break;
  }
}

void Eviction::SetTenure(Item& item, Tenure tenure) {
  if (std::exchange(item.tenure_, tenure) != tenure && IsPastWindow(item.queue_)) Admit(item);
}

void Eviction::Hold(Item& item) { Move(item, Queue::kHeld); }

void Eviction::Remove(Item& item) { Move(item, Queue::kNone); }

void Eviction::Evict(Item& item, uint64_t key) {
  Remove(item);
  if (item.uses_ == 0) return;
  if (ghosts_.empty()) ghosts_.resize(max_ghosts_);
  ghosts_[key % ghosts_.size()] = {.tag = static_cast<uint32_t>(key >> 32),
                                   .used_at = {item.used_at_[0], item.used_at_[1]},
                                   .uses = std::min<uint8_t>(item.uses_, 2)};
}

void Eviction::CountUse(Item& item, bool reopened) {
  if (item.uses_ > 0) {
    if (reopened) horizon_ -= horizon_ / kHorizonDecay;
    horizon_ = std::max(horizon_, BytesSince(item.used_at_[0]));
  }
  item.used_at_ = {now(), item.used_at_[0], item.used_at_[1]};
  if (!item.hot()) ++item.uses_;
}

void Eviction::Touch(Item& item, uint64_t bytes, bool reopened) {
  if (item.uses_ == 0 || reopened || BytesSince(item.used_at_[0]) > Window() * kAheadLifetime) {
    CountUse(item, reopened);
  }
  clock_ += reopened ? std::max(bytes, min_cost_) : bytes;
  item.touched_at_ = now();
  const bool in_window = item.queue_ == Queue::kAhead || item.queue_ == Queue::kProbation;
  if (!in_window && item.uses_ > 1 && !item.spare()) last_main_hit_ = clock_;
  if (item.queue_ == Queue::kOnce || item.queue_ == Queue::kSpare) {
    Admit(item);
  } else if (item.queue_ != Queue::kHeld) {
    Move(item, item.queue_);
  }
}

void Eviction::Consume(Item& item) {
  if (item.queue_ != Queue::kAhead) return;
  Move(item, Queue::kProbation);
  Settle();
}

// Gives up on abandoned read-ahead, and lets the window overflow into a main part that has room.
void Eviction::Settle() {
  const List& ahead = ListOf(Queue::kAhead);
  const List& probation = ListOf(Queue::kProbation);
  while (ahead.oldest != nullptr &&
         BytesSince(ahead.oldest->touched_at_) > std::max(Window(), ahead.cost) * kAheadLifetime) {
    Move(*ahead.oldest, Queue::kProbation);
  }
  // The slack keeps a window that breathes from pumping residents out and newcomers in.
  if (MainCost() + (Window() / 2) < MainQuota()) main_has_room_ = true;
  while (probation.oldest != nullptr && ahead.cost + probation.cost > Window()) {
    if (!probation.oldest->spare()) {
      main_has_room_ = main_has_room_ && MainCost() + probation.oldest->cost_ <= MainQuota();
      if (!main_has_room_) break;
    }
    Admit(*probation.oldest);
  }
}

bool Eviction::Stale(const Item* item) const {
  // A dataset of few files shows few waits, so the next can be far longer than the horizon. That
  // doubt is dropped once the main part has stopped hitting altogether.
  const bool abandoned = clock_ - last_main_hit_ > horizon_ / 2;
  const uint64_t patience = horizon_ + (abandoned ? horizon_ / 32 : horizon_);
  return item != nullptr && BytesSince(item->touched_at_) > std::max(patience, limit_ / 2);
}

// Two uses since the resident's last can be the luck of a shuffle. Three cannot.
bool Eviction::Outruns(const Item& item, const Item& resident) const {
  return item.hot() && BytesSince(item.used_at_[2]) < BytesSince(resident.touched_at_);
}

Eviction::Item* Eviction::LongestIdle() {
  Item* once = ListOf(Queue::kOnce).oldest;
  Item* reused = ListOf(Queue::kReused).oldest;
  if (once == nullptr || reused == nullptr) return once != nullptr ? once : reused;
  return BytesSince(once->touched_at_) >= BytesSince(reused->touched_at_) ? once : reused;
}

// The resident that `candidate` deserves to displace, if any.
Eviction::Item* Eviction::Loser(const Item& candidate) {
  if (candidate.uses_ == 0) return nullptr;
  if (Item* once = ListOf(Queue::kOnce).oldest; Stale(once)) return once;
  // A scan, however long, stops here.
  Item* idlest = LongestIdle();
  if (candidate.uses_ == 1 || idlest == nullptr) return nullptr;
  return Outruns(candidate, *idlest) || Stale(idlest) ? idlest : nullptr;
}

Eviction::Item* Eviction::Victim() {
  Settle();
  Item* once = ListOf(Queue::kOnce).oldest;
  Item* idlest = LongestIdle();
  if (Item* spare = ListOf(Queue::kSpare).oldest) return spare;
  if (Item* favourite = ListOf(Queue::kFavourite).oldest) {
    return idlest != nullptr && Outruns(*favourite, *idlest) ? idlest : favourite;
  }
  // Old checkpoints go before the dataset does, but fresh writes may take a quarter of the cache.
  const bool once_first =
      once != nullptr && !Stale(idlest) &&
      (BytesSince(once->touched_at_) > limit_ / 4 || CostOf(Queue::kOnce) > limit_ / 4);
  Item* resident = once_first ? once : idlest;
  if (resident != nullptr && MainCost() > MainQuota() + (Window() / 8)) return resident;

  if (Item* candidate = ListOf(Queue::kProbation).oldest) {
    const bool deserves =
        !candidate->spare() || (idlest != nullptr && Outruns(*candidate, *idlest));
    Item* loser = deserves ? Loser(*candidate) : nullptr;
    if (loser == nullptr) return candidate;
    Admit(*candidate);
    return loser;
  }
  Item* unread = ListOf(Queue::kAhead).oldest;
  return resident == nullptr || CostOf(Queue::kAhead) > 2 * Window() ? unread : resident;
}

uint64_t Eviction::RoomFor(Arrival arrival) {
  Settle();
  const uint64_t vacant = Spare(MainQuota(), MainCost());
  switch (arrival) {
    case Arrival::kReadAhead:
      reads_ahead_ = true;
      return Spare(Window() - (Window() / 8) + vacant, CostOf(Queue::kAhead));
    case Arrival::kGuess: {
      // A guess that nobody read is a reason to stop guessing, not to guess again.
      const Item* spare = ListOf(Queue::kSpare).oldest;
      const Item* next = spare != nullptr ? spare : ListOf(Queue::kOnce).oldest;
      const uint64_t empty = Spare(vacant, CostOf(Queue::kSpare) + CostOf(Queue::kFavourite));
      return Stale(next) && next->uses_ > 0 ? std::max(empty, Window() / 4) : empty;
    }
    case Arrival::kPromotion:
      return Stale(LongestIdle()) ? MainQuota() : vacant;
    case Arrival::kDemand:
    case Arrival::kWarm:
    case Arrival::kWritten:
    case Arrival::kReturned:
      break;
  }
  return Evictable();
}

}  // namespace pcache::worker
