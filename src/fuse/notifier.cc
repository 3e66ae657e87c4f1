#include "fuse/notifier.h"

#include <future>

#include "base/cancel.h"
#include "base/log.h"

namespace pcache::fuse {
namespace {

// A burst of changes, most of them our own, is dealt with in batches.
constexpr Duration kBatchPause = 10ms;
constexpr Duration kRetryPause = 50ms;
constexpr Duration kDismissalPause = 200ms;
constexpr Duration kNotifierIdlePause = 1h;
constexpr int kMaxReconcileAttempts = 100;
constexpr size_t kMaxPageDroppers = 8;
constexpr size_t kMaxQueuedPageDrops = 4096;
// The share of the nodes that one round of trimming asks the kernel to forget.
constexpr size_t kTrimDivisor = 16;

}  // namespace

Notifier::Notifier(client::Client& client, Kernel& kernel, const Features& features,
                   NodeTable& nodes, ChangeLog& changes, ImposedSizes& imposed_sizes)
    : client_(client),
      kernel_(kernel),
      features_(features),
      nodes_(nodes),
      changes_(changes),
      imposed_sizes_(imposed_sizes) {
  {
    const std::scoped_lock lock(mutex_);
    page_droppers_ =
        std::make_unique<ThreadPool>("fuse-pages", kMaxPageDroppers, kMaxQueuedPageDrops);
    thread_ = std::make_unique<Periodic>("fuse-notify", [this] { return Step(); });
  }
  subscription_ = client.Subscribe([this](const client::Change& change) { NoteChange(change); });
}

void Notifier::Stop() {
  subscription_.reset();
  std::unique_lock lock(mutex_);
  const std::unique_ptr<Periodic> thread = std::move(thread_);
  const std::unique_ptr<ThreadPool> page_droppers = std::move(page_droppers_);
  lock.unlock();
}

void Notifier::Recheck(NodeId id) {
  if (id == 0) return;
  const std::scoped_lock lock(mutex_);
  work_.nodes[id] = 0;
  Wake();
}

void Notifier::Dismiss(NodeId id) {
  const std::scoped_lock lock(mutex_);
  dismissed_.insert(id);
  Wake();
}

void Notifier::TrimIfCrowded() {
  if (!nodes_.crowded()) return;
  const std::scoped_lock lock(mutex_);
  Wake();
}

Status Notifier::DropPages(NodeId id, ByteRange range) {
  return SendAndWait([this, id, range] { return kernel_.DropPages(id, range); });
}

Status Notifier::ShowOthersWrites(NodeId id, client::File& file) {
  PCACHE_TRY(imposed_sizes_.AwaitReply(id));
  const Turns::Turn turn = PCACHE_TRY(turns_.Take(id));
  const KnownNode known = PCACHE_TRY(nodes_.Get(id));
  const client::Attributes actual = PCACHE_TRY(file.GetAttributes());
  if (!known.size.Is(actual.size)) PCACHE_TRY(imposed_sizes_.AwaitTakenUnless(id, actual.size));
  const bool behind = known.pages_version != actual.data_version || known.Differs(actual);
  // Pages go first, or the old last one would show zeros up to the new end.
  if (behind) {
    PCACHE_TRY(DropPages(id, kAllPages));
    nodes_.NotePagesDropped(id, actual.data_version);
  }
  const bool may_fall_short = known.size.likely_least() < actual.size;
  const bool newly_cut = behind && known.size.most() > actual.size;
  return may_fall_short || newly_cut ? Lengthen(id, known, actual) : Status();
}

Status Notifier::Lengthen(NodeId id, const KnownNode& known, const client::Attributes& actual) {
  return SendAndWait([this, id, actual, truncations = known.truncations]() -> Status {
    if (!nodes_.BeginLengthening(id, truncations, actual)) return {};
    const Status sent = kernel_.Lengthen(id, actual.size);
    const bool truncated = nodes_.EndLengthening(id, sent.has_value()) != truncations;
    // The end may have moved out again, and only a READ will bring it back.
    return sent && truncated ? kernel_.DropPages(id, kAllPages) : sent;
  });
}

Status Notifier::SendAndWait(std::function<Status()> send) {
  // Shared, since Stop abandons what is queued, and this wait must then last until it is cancelled.
  const auto task = std::make_shared<std::packaged_task<Status()>>(std::move(send));
  std::future<Status> sent = task->get_future();
  {
    const std::scoped_lock lock(mutex_);
    if (!page_droppers_ || !page_droppers_->TrySubmit([task] { (*task)(); })) {
      return Fail(Code::kUnavailable, "cannot notify the kernel: the mount is closing or swamped");
    }
  }
  while (sent.wait_for(kCancelPollInterval) != std::future_status::ready) {
    if (Cancelled()) return Fail(Code::kInterrupted, "interrupted");
  }
  const Status status = sent.get();
  return Is(status, Code::kNotFound) ? Status() : status;
}

bool Notifier::settled() const {
  const std::scoped_lock lock(mutex_);
  return !working_ && work_.empty();
}

// The log comes first: a handler enters a node and then reads the log, so one of us sees the other.
void Notifier::NoteChange(const client::Change& change) {
  changes_.NoteReported(change);
  using Kind = client::Change::Kind;
  if (change.kind == Kind::kQueued) return;
  const NodeId id = change.kind == Kind::kEverything ? kRootNode : nodes_.Find(change.ino);
  if (id == 0) return;
  if (change.kind == Kind::kNode) {
    Recheck(id);
  } else if (change.kind == Kind::kEntry) {
    Recheck(nodes_.Find(Entry{.directory = id, .name = change.name}));
  } else {
    const std::scoped_lock lock(mutex_);
    work_.directories.insert(id);
    work_.everything |= change.kind == Kind::kEverything;
    Wake();
  }
}

void Notifier::Wake() {
  if (thread_ && !std::exchange(woken_, true)) thread_->Wake();
}

Duration Notifier::Step() {
  std::map<NodeId, int> again;
  for (const auto& [id, attempts] : TakeWork().nodes) {
    if (Cancelled()) break;
    if (!Reconcile(id) && attempts < kMaxReconcileAttempts) again[id] = attempts + 1;
  }
  RepeatDismissals();
  const bool crowded = nodes_.crowded();
  if (crowded) AskToForget(nodes_.PickIdle(nodes_.size() / kTrimDivisor, features_.prune));
  if (!SleepFor(kBatchPause)) return {};

  const std::scoped_lock lock(mutex_);
  work_.nodes.merge(again);
  working_ = false;
  if (!work_.empty()) return kRetryPause;
  return crowded || !dismissed_.empty() ? kDismissalPause : kNotifierIdlePause;
}

Notifier::Work Notifier::TakeWork() {
  std::unique_lock lock(mutex_);
  Work work = std::exchange(work_, {});
  working_ = true;
  woken_ = false;
  lock.unlock();

  if (work.everything) {
    for (const NodeId id : nodes_.All()) work.nodes[id] = 0;
  }
  for (const NodeId directory : work.directories) {
    work.nodes[directory] = 0;
    for (const NodeId id : nodes_.Children(directory)) work.nodes[id] = 0;
  }
  return work;
}

bool Notifier::Reconcile(NodeId id) {
  const Result<KnownNode> known = nodes_.Get(id);
  if (!known) return true;

  std::vector<Entry> wrong;
  std::optional<client::Attributes> actual;
  for (const Entry& entry : known->entries) {
    const Result<client::NodeRef> directory = nodes_.Ref(entry.directory);
    if (!directory) continue;
    const Result<client::Node> found = client_.Lookup(*directory, entry.name);
    if (found && found->ref.ino == known->ref.ino) {
      actual = found->attributes;
    } else if (found || MeansGone(found.error())) {
      wrong.push_back(entry);
    } else {
      return false;
    }
  }
  if (!actual && !known->retired) {
    const Result<client::Node> node = client_.GetNode(known->ref);
    if (!node && !MeansGone(node.error())) return false;
    if (node) actual = node->attributes;
  }

  // Halfway through one of our own edits, the client and the table disagree for no lasting reason.
  const Result<KnownNode> latest = nodes_.Get(id);
  if (!latest) return true;
  if (latest->edits_running > 0 || latest->edits_finished != known->edits_finished) return false;

  const bool current = actual ? nodes_.Observe(id, *actual) : !latest->retired;
  for (const Entry& entry : current ? wrong : latest->entries) Invalidate(entry, id);
  if (!current) return true;
  if (actual) return ReconcileAttributes(id, *known, *actual);
  return !Is(kernel_.ExpireAttributes(id), Code::kNotFound);
}

// kNotFound from the kernel can mean that the reply which introduces the node is still on its way.
bool Notifier::ReconcileAttributes(NodeId id, const KnownNode& before,
                                   const client::Attributes& actual) {
  const Turns::Turn turn = turns_.TryTake(id);
  if (!turn) return false;
  const Result<KnownNode> known = nodes_.Get(id);
  if (!known) return true;
  // What an open or a lock has shown meanwhile may be newer than `actual`.
  if (known->lengthenings_begun != before.lengthenings_begun) return false;
  if (known->edits_running > 0 || known->edits_finished != before.edits_finished) return false;

  if (S_ISREG(actual.mode) && actual.data_version != known->pages_version) {
    if (!kernel_.DropPages(id, kAllPages)) return false;
    nodes_.NotePagesDropped(id, actual.data_version);
    return true;
  }
  return !known->Differs(actual) || kernel_.ExpireAttributes(id).has_value();
}

void Notifier::Invalidate(const Entry& entry, NodeId id) {
  nodes_.Detach(entry, id);
  const Status sent = features_.expire_entries ? kernel_.ExpireEntry(entry.directory, entry.name)
                                               : kernel_.DropEntry(entry.directory, entry.name);
  if (!sent && !Is(sent, Code::kNotFound)) {
    LogWarning("invalidate the name {}: {}", entry.name, sent.error().message);
  }
  // An expired entry would hold its node, and perhaps a cache file, until the name is next used.
  if (features_.prune) AskToForget({id});
}

void Notifier::RepeatDismissals() {
  std::unique_lock lock(mutex_);
  std::erase_if(dismissed_, [&](NodeId id) {
    const Result<KnownNode> known = nodes_.Get(id);
    return !known || known->is_open();
  });
  const std::vector<NodeId> ids(dismissed_.begin(), dismissed_.end());
  lock.unlock();
  AskToForget(ids);
}

// Failures mean that the kernel has let go already.
void Notifier::AskToForget(const std::vector<NodeId>& ids) {
  if (ids.empty()) return;
  if (features_.prune) {
    std::ignore = kernel_.Prune(ids);
    return;
  }
  for (const NodeId id : ids) {
    const Result<KnownNode> known = nodes_.Get(id);
    if (!known) continue;
    for (const Entry& entry : known->entries) {
      std::ignore = kernel_.DropEntry(entry.directory, entry.name);
    }
  }
}

}  // namespace pcache::fuse
