#include "jobs/cluster/repair.h"

#include <atomic>
#include <map>

#include "base/cancel.h"
#include "base/hash.h"
#include "base/log.h"
#include "cluster/copies.h"
#include "cluster/link_channel.h"
#include "jobs/cluster/dirty_files.h"
#include "jobs/cluster/drain.h"
#include "jobs/cluster/inventory.h"
#include "rpc/cluster_methods.h"
#include "rpc/master_methods.h"
#include "rpc/upkeep_methods.h"
#include "rpc/worker_methods.h"

namespace pcache::jobs {
namespace {

constexpr size_t kMaxRepairCalls = 64;
constexpr Duration kMapCheckInterval = 100ms;
constexpr Duration kHealthPollInterval = 2s;
constexpr Duration kPassPauseInTrouble = 1s;
constexpr Duration kPassPauseAtEase = 5s;
// A pass lists all that is dirty, so there are fewer when there is much.
constexpr int kRestPerListing = 10;
// A worker that restarts, or is late to start, raises no alarm.
constexpr Duration kLossGrace = 20s;
// A link whose own store is down must not hold up the repair of the others.
constexpr Duration kOwnStorePatience = 3s;

// Compares what files need with what workers hold, once.
class RepairPass {
 public:
  RepairPass(cluster::View& view, cluster::FanOut& fan_out, const Repair::Unseen& unseen_before)
      : view_(view), fan_out_(fan_out), unseen_before_(unseen_before) {}

  // In this order: bytes reach their holders before they are committed, so what the inventory lacks
  // of an older list was either lost, or persisted and released. The master can tell which.
  Status List() {
    report_.set_began_ns(SystemClock().NowNs());
    const auto links = PCACHE_TRY(view_.Refresh());
    for (const pb::Link& link : links->message().links()) {
      const Instant began = Now();
      if (auto dirty = ListLink(link)) {
        links_[link.id()] = *std::move(dirty);
      } else {
        time_lost_ += Now() - began;
        LogDebug("listing the dirty files of {}: {}", link.path(), dirty.error().message);
        report_.clear_began_ns();
        listed_all_ = false;
        in_trouble_ = true;
      }
    }
    map_ = PCACHE_TRY(view_.Refresh());
    inventory_ = PCACHE_TRY(Inventory::Take(view_, fan_out_, *map_));
    return {};
  }

  Status Mend() {
    std::set<BlobId> needed;
    for (const auto& [link, dirty] : links_) {
      for (const DirtyFiles::File& file : dirty.files) {
        for (const DirtyFiles::Need& need : file.needs) {
          Assess(link, file, need);
          needed.insert(need.blob);
        }
      }
    }
    if (!wanting_.empty()) PCACHE_TRY(Copy());
    PCACHE_TRY(view_.master().Call(rpc::kReportRepair, report_));
    for (const auto& [link, dirty] : links_) {
      if (const Status told = ReportLosses(link, dirty); !told) {
        LogDebug("reporting lost files: {}", told.error().message);
        in_trouble_ = true;
      }
    }
    const auto is_needed = [&](BlobId blob) { return !listed_all_ || needed.contains(blob); };
    in_trouble_ |= !PCACHE_TRY(AdvanceDrains(view_, fan_out_, *map_, inventory_, is_needed));
    return {};
  }

  [[nodiscard]] bool in_trouble() const {
    return in_trouble_ || report_.stripes_short_of_copies() > 0;
  }
  [[nodiscard]] const Repair::Unseen& unseen() const { return unseen_; }
  // Spent waiting for links that could not be listed.
  [[nodiscard]] Duration time_lost() const { return time_lost_; }

 private:
  enum class Loss : uint8_t { kNone, kMissing, kDamaged };

  Result<DirtyFiles> ListLink(const pb::Link& link) {
    cluster::LinkChannel master(view_.master(), link.id());
    if (!link.store().empty()) {
      pb::NodeRef root;
      root.set_ino(link.id());
      PCACHE_TRY(AnswerWithin(kOwnStorePatience, [&] { return master.Call(rpc::kGetNode, root); }));
    }
    return ListDirtyFiles(master);
  }

  void Assess(LinkId link, const DirtyFiles::File& file, const DirtyFiles::Need& need) {
    const uint32_t length = std::max(need.content_length, need.fallback_length);
    Inventory::Sighting sighting = inventory_.Find(need.blob, need.stripe, length);
    std::vector<WorkerId> counted = sighting.holders;
    std::erase_if(counted, [&](WorkerId id) { return !cluster::CanHold(view_, *map_, id); });
    const uint32_t copies = map_->CopiesOf(need.blob);
    const bool is_short = counted.size() < copies;
    report_.set_dirty_stripes(report_.dirty_stripes() + 1);
    if (is_short) report_.set_stripes_short_of_copies(report_.stripes_short_of_copies() + 1);
    if (!is_short && CountRacks(counted) >= copies) return;

    const std::vector<WorkerId> next =
        cluster::ChooseAnswering(view_, *map_, need.blob, need.stripe, counted, {}, 1);
    if (next.empty()) return;
    const size_t racks = CountRacks(counted);
    counted.push_back(next.front());
    if (!is_short && CountRacks(counted) == racks) return;
    // A reader may have cached it, but searching the cluster at every pass would be too much.
    const bool searched = unseen_before_.contains({link, file.ino}) && !inventory_.complete();
    if (sighting.holders.empty() && !sighting.doubtful && searched) return;
    wanting_.push_back({.blob = need.blob,
                        .index = need.stripe,
                        .length = length,
                        .copies = is_short ? copies : static_cast<uint32_t>(counted.size()),
                        .likely = std::move(sighting.holders)});
    if (is_short) short_.insert({need.blob, need.stripe});
  }

  // A worker without a label is a rack to itself.
  [[nodiscard]] size_t CountRacks(std::span<const WorkerId> workers) const {
    std::set<std::string_view> racks;
    size_t unlabelled = 0;
    for (const WorkerId id : workers) {
      const std::string& rack = map_->FindWorker(id)->rack();
      if (rack.empty()) {
        ++unlabelled;
      } else {
        racks.insert(rack);
      }
    }
    return racks.size() + unlabelled;
  }

  Status Copy() {
    PCACHE_TRY(view_.master().Call(rpc::kReportRepair, report_));
    // The last copies first.
    std::ranges::stable_sort(wanting_, {}, [](const auto& stripe) { return stripe.likely.size(); });
    PCACHE_TRY(cluster::BringToCopies(view_, fan_out_, wanting_, true));
    for (const cluster::DirtyStripe& stripe : wanting_) {
      const std::pair key(stripe.blob, stripe.index);
      if (stripe.fate == cluster::DirtyStripe::Fate::kHeld) held_[key] = stripe.length;
      if (!stripe.short_of_copies() && short_.erase(key) > 0) {
        report_.set_stripes_short_of_copies(report_.stripes_short_of_copies() - 1);
      }
    }
    return {};
  }

  [[nodiscard]] Loss FindLoss(const DirtyFiles::Need& need, uint32_t length) const {
    const auto held = held_.find({need.blob, need.stripe});
    if (length == 0 || (held != held_.end() && held->second >= length)) return Loss::kNone;
    const Inventory::Sighting sighting = inventory_.Find(need.blob, need.stripe, length);
    if (!sighting.holders.empty()) return Loss::kNone;
    return sighting.doubtful ? Loss::kDamaged : Loss::kMissing;
  }

  Status ReportLosses(LinkId link, const DirtyFiles& dirty) {
    cluster::LinkChannel master(view_.master(), link);
    std::set<Ino> found = dirty.missing;
    for (const DirtyFiles::File& file : dirty.files) {
      pb::ReportLossRequest loss;
      loss.set_may_roll_back(inventory_.complete());
      loss.set_fallback_intact(true);
      for (const DirtyFiles::Need& need : file.needs) {
        if (FindLoss(need, need.fallback_length) != Loss::kNone) loss.set_fallback_intact(false);
        const Loss kind = FindLoss(need, need.content_length);
        if (kind != Loss::kNone) loss.set_blob(need.blob.bytes());
        if (kind == Loss::kDamaged) loss.set_may_roll_back(false);
      }
      if (loss.blob().empty()) continue;
      found.erase(file.ino);
      const auto before = unseen_before_.find({link, file.ino});
      const Instant since = before != unseen_before_.end() ? before->second : Now();
      unseen_[{link, file.ino}] = since;
      if (!inventory_.complete() && Now() - since < kLossGrace) continue;
      loss.set_ino(file.ino);
      loss.set_sequence(file.sequence);
      PCACHE_TRY(master.Call(rpc::kReportLoss, loss));
    }
    for (const Ino ino : found) {
      pb::ReportLossRequest back;
      back.set_ino(ino);
      back.set_found(true);
      PCACHE_TRY(master.Call(rpc::kReportLoss, back));
    }
    return {};
  }

  cluster::View& view_;
  cluster::FanOut& fan_out_;
  const Repair::Unseen& unseen_before_;

  std::map<LinkId, DirtyFiles> links_;
  bool listed_all_ = true;
  Duration time_lost_{};
  std::shared_ptr<const cluster::Map> map_;
  Inventory inventory_;

  std::vector<cluster::DirtyStripe> wanting_;
  std::set<std::pair<BlobId, uint32_t>> short_;           // Of those; the rest want another rack.
  std::map<std::pair<BlobId, uint32_t>, uint32_t> held_;  // Lengths that were confirmed since.
  pb::RepairReport report_;
  Repair::Unseen unseen_;
  bool in_trouble_ = false;
};

}  // namespace

Repair::Repair(cluster::View& view)
    : view_(view),
      fan_out_("repair-calls", kMaxRepairCalls),
      thread_("repair", [this] { return Step(); }) {}

Duration Repair::Step() {
  const uint64_t version = view_.map()->message().version();
  bool due = std::exchange(map_version_, version) != version || Now() >= next_pass_;
  if (Now() >= next_health_poll_) {
    const uint64_t health = HashWorkersHealth();
    due |= std::exchange(health_, health) != health;
    next_health_poll_ = Now() + kHealthPollInterval;
  }
  if (!due) return kMapCheckInterval;

  const Instant began = Now();
  RepairPass pass(view_, fan_out_, unseen_);
  Status done = pass.List();
  const Duration rest =
      std::min<Duration>(kRestPerListing * (Now() - began - pass.time_lost()), 1min);
  if (done) done = pass.Mend();
  if (!done && !Cancelled()) LogWarning("repairing dirty data: {}", done.error().message);
  if (done) unseen_ = pass.unseen();
  const bool at_ease = done && !pass.in_trouble();
  next_pass_ = Now() + (done ? std::max(rest, at_ease ? kPassPauseAtEase : kPassPauseInTrouble)
                             : kPassPauseInTrouble);
  return kMapCheckInterval;
}

// Changes when a worker finds damage, loses or regains a disk, or stops or starts answering us.
uint64_t Repair::HashWorkersHealth() {
  const auto map = view_.map();
  std::atomic<uint64_t> sum = 0;
  std::ignore = fan_out_.Run(map->message().workers_size(), [&](size_t i) -> Status {
    const pb::Worker& worker = map->message().workers(static_cast<int>(i));
    if (!worker.up() || view_.IsSuspect(worker.id())) return {};
    const auto status = view_.worker(worker.id()).Call(rpc::kWorkerStatus, {});
    if (!status) return {};
    std::string state = BigEndian(status->corrupt_blocks()) + BigEndian(status->run());
    for (const auto& disk : status->disks()) state += disk.failure().empty() ? '+' : '-';
    sum += Hash64(state, worker.id());
    return {};
  });
  return sum;
}

}  // namespace pcache::jobs
