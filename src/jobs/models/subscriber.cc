#include "jobs/models/subscriber.h"

#include <algorithm>
#include <cstring>

#include "base/cancel.h"
#include "base/hash.h"
#include "base/limits.h"
#include "base/slash_path.h"
#include "base/text.h"
#include "client/residency.h"
#include "rpc/worker_methods.h"

namespace pcache::jobs {
namespace {

constexpr size_t kMaxEventNames = 10'000;
// A file that is closed, or reaches the origin, is no change that a Watch hears of.
constexpr Duration kIncompleteLook = 1s;
// A tokenizer, say, may follow the index. Polls look for that in the newest model, and in others
// for this long.
constexpr Duration kLateFilesTime = 10min;

std::string PinNameOfSubscription(const std::string& path) { return "subscribe " + path; }

bool IsNewer(const Model& a, const Model& b) {
  if (a.completed_ns != b.completed_ns) return a.completed_ns > b.completed_ns;
  return strverscmp(a.path.c_str(), b.path.c_str()) > 0;
}

// Hidden ones are on their way to another name.
bool MayBeModel(const client::Node& node) {
  return node.is_directory() && !node.ref.name.starts_with('.');
}

}  // namespace

Subscriber::Subscriber(client::Client& client, rpc::Channel& home, Options options,
                       Listener listener)
    : client_(client),
      home_(home),
      options_(std::move(options)),
      listener_(std::move(listener)),
      reader_(client, options_.markers),
      watch_(client, [] {}) {}

Status Subscriber::ReleaseAll(rpc::Channel& home, const std::string& path) {
  return client::PinSet(home, PinNameOfSubscription(path), {});
}

Status Subscriber::Poll() {
  std::unique_lock lock(mutex_);
  const auto named = std::exchange(event_names_, {});
  has_events_ = false;
  lock.unlock();

  // It may not be there yet, and nor may the directories above it.
  std::string_view path = options_.path;
  Result<client::Node> directory = client_.Resolve(path, /*follow=*/true);
  while (Is(directory, Code::kNotFound) && path != "/") {
    path = ParentPath(path);
    directory = client_.Resolve(path, /*follow=*/true);
  }
  PCACHE_TRY(client_.Refresh(PCACHE_TRY(directory).ref));
  if (path != options_.path) return {};
  for (const client::Node& node : PCACHE_TRY(checkpoint::ListDirectory(client_, *directory))) {
    const std::string child = ChildPath(path, node.ref.name);
    if (!MayBeModel(node) || (settled_.contains(child) && !named.contains(node.ref.name))) continue;
    if (const Status listed = client_.Refresh(node.ref); !checkpoint::HasGone(listed)) {
      PCACHE_TRY(listed);
    }
  }
  return {};
}

bool Subscriber::stale() { return watch_.changed() || Now() >= next_look_; }

Status Subscriber::Update() {
  watch_.Begin();
  next_look_ = Instant::max();
  const std::vector<Wanted> wanted = PCACHE_TRY(Choose(PCACHE_TRY(ListModels())));
  Status outcome;
  for (const Wanted& each : wanted) {
    Status brought = Bring(each, &each == &wanted.back());
    if (brought) continue;
    outcome = Wrap(std::move(brought).error(), LastName(each.model.path));
    if (&each == &wanted.back() || Cancelled()) return outcome;
  }
  PCACHE_TRY(ReleaseOthers(wanted));
  return outcome;
}

Result<std::vector<Model>> Subscriber::ListModels() {
  std::vector<Model> models;
  const Result<client::Node> top = client_.Resolve(options_.path, /*follow=*/true);
  if (Is(top, Code::kNotFound)) {
    next_look_ = Now() + kIncompleteLook;
    return models;
  }
  const auto add = [&](const std::string& path, const client::Node& directory) -> Status {
    watch_.Add(directory);
    auto model = reader_.List(path, directory);
    if (checkpoint::HasGone(model) || Is(model, Code::kTooLarge)) return {};
    if (PCACHE_TRY(model)) models.push_back(**std::move(model));
    return {};
  };
  PCACHE_TRY(add(options_.path, PCACHE_TRY(top)));
  if (!models.empty()) return models;
  for (const client::Node& node : PCACHE_TRY(checkpoint::ListDirectory(client_, *top))) {
    if (MayBeModel(node)) PCACHE_TRY(add(ChildPath(options_.path, node.ref.name), node));
  }
  return models;
}

// Oldest first. Those that are too old to be kept are not even read.
Result<std::vector<Subscriber::Wanted>> Subscriber::Choose(std::vector<Model> models) {
  std::ranges::sort(models, IsNewer);
  settled_.clear();
  std::map<std::string, std::string> lacks;
  std::vector<Wanted> wanted;
  for (Model& model : models) {
    if (wanted.size() == options_.keep) {
      settled_.insert(model.path);
      continue;
    }
    for (const checkpoint::Entry& file : model.files) watch_.Add(file.node);
    Result<Edition> judged = reader_.Judge(model);
    if (checkpoint::HasGone(judged)) judged = Edition{.lack = "its files are changing"};
    if (PCACHE_TRY(judged).lack.empty() &&
        CompareWithAnnounced(model, *judged) == Edition::Since::kBeingRewritten) {
      judged->lack =
          "some of its weights have changed; write its marker or index again after the last";
    }
    const std::string lack = judged->lack;
    if (lack.empty()) {
      const int64_t age_ns = SystemClock().NowNs() - model.completed_ns;
      if (!wanted.empty() && age_ns > kLateFilesTime.count()) settled_.insert(model.path);
    } else {
      next_look_ = Now() + kIncompleteLook;
      if (lacks_[model.path] != lack) listener_.waiting(model, lack);
      lacks[model.path] = lack;
    }
    // One that is being written again keeps its place, or the node would go back to an older one.
    if (lack.empty() || held_.contains(model.path)) wanted.push_back({std::move(model), *judged});
  }
  lacks_ = std::move(lacks);
  std::ranges::reverse(wanted);
  return wanted;
}

Edition::Since Subscriber::CompareWithAnnounced(const Model& model, const Edition& edition) const {
  const auto held = held_.find(model.path);
  if (held == held_.end()) return Edition::Since::kNew;
  const std::optional<Edition>& announced = held->second.announced;
  return announced ? edition.Compare(*announced) : Edition::Since::kNew;
}

Status Subscriber::Bring(const Wanted& wanted, bool is_newest) {
  const Model& model = wanted.model;
  const bool is_new = CompareWithAnnounced(model, wanted.edition) == Edition::Since::kNew;
  if (is_new || !wanted.edition.lack.empty()) SetReady(model.path, false);
  if (!wanted.edition.lack.empty()) return {};
  Held& held = held_[model.path];
  const bool same = held.version == model.version();
  if (!same || !PCACHE_TRY(client::HasLocalCopy(home_, PCACHE_TRY(ContentsOf(held))))) {
    if (same) SetReady(model.path, std::nullopt);  // The worker has lost some of it.
    PCACHE_TRY(Load(model, held));
  }
  if (is_new || (is_newest && last_announced_ != model.path)) {
    // It may have changed while it was loaded.
    const auto now = PCACHE_TRY(reader_.List(model.path, model.directory));
    if (!now || now->version() != held.version) {
      next_look_ = Now();
      return Fail(Code::kStale, "it changed while it was loaded");
    }
    PCACHE_TRY(listener_.announce(model));
    last_announced_ = model.path;
  }
  held.announced = wanted.edition;
  SetReady(model.path, true);
  return {};
}

// Pinned first, so that its start is not evicted while its end is fetched.
Status Subscriber::Load(const Model& model, Held& held) {
  const Held before = held;
  held.files.clear();
  for (const checkpoint::Entry& file : model.files) held.files.push_back(file.node.ref);
  held.version = model.version();
  Status loaded = PinHeld();
  if (loaded) loaded = Fetch(model, held);
  if (loaded) return {};
  held = before;
  if (before.files.empty()) held_.erase(model.path);
  std::ignore = PinHeld();  // Or else the next Update does it.
  return loaded;
}

Status Subscriber::Fetch(const Model& model, const Held& held) {
  return client::MakeLocalCopy(home_, PCACHE_TRY(ContentsOf(held)), [&](uint64_t done_bytes) {
    listener_.loading(model, done_bytes, model.bytes());
  });
}

Status Subscriber::ReleaseOthers(std::span<const Wanted> wanted) {
  std::vector<std::string> released;
  for (const auto& each : held_) {
    const auto is_it = [&](const Wanted& other) { return other.model.path == each.first; };
    if (std::ranges::none_of(wanted, is_it)) released.push_back(each.first);
  }
  for (const std::string& path : released) {
    SetReady(path, std::nullopt);
    held_.erase(path);
    pins_current_ = false;
  }
  // The first time, that lets go of what an earlier subscriber left.
  if (!pins_current_) PCACHE_TRY(PinHeld());
  for (const std::string& path : released) listener_.released(path);
  return {};
}

Status Subscriber::PinHeld() {
  std::vector<pb::Content> all;
  pins_current_ = false;
  for (const auto& [path, held] : held_) {
    std::vector<pb::Content> contents = PCACHE_TRY(ContentsOf(held));
    std::ranges::move(contents, std::back_inserter(all));
  }
  PCACHE_TRY(client::PinSet(home_, PinNameOfSubscription(options_.path), all));
  pins_current_ = true;
  return {};
}

// Asked afresh each time, because grants expire. A file that has gone is left out.
Result<std::vector<pb::Content>> Subscriber::ContentsOf(const Held& held) {
  std::vector<pb::Content> contents;
  for (const client::NodeRef& file : held.files) {
    Result<pb::Content> content = client_.GetContent(file);
    if (!checkpoint::HasGone(content)) contents.push_back(PCACHE_TRY(std::move(content)));
  }
  return contents;
}

void Subscriber::SetReady(const std::string& path, std::optional<bool> ready) {
  const std::scoped_lock lock(mutex_);
  const std::string name(LastName(path));
  if (!ready) {
    ready_.erase(name);
  } else if (*ready || ready_.contains(name)) {
    ready_[name] = *ready;
  }
}

void Subscriber::NoteEvent(std::string_view key) {
  const std::scoped_lock lock(mutex_);
  has_events_ = true;
  for (const std::string_view name : Split(key, '/')) {
    if (event_names_.size() < kMaxEventNames && name.size() <= kMaxNameBytes) {
      event_names_.emplace(name);
    }
  }
}

bool Subscriber::has_events() {
  const std::scoped_lock lock(mutex_);
  return has_events_;
}

bool Subscriber::IsReady(std::string_view name) {
  const std::scoped_lock lock(mutex_);
  const auto found = ready_.find(name);
  return name.empty() ? !ready_.empty() : found != ready_.end() && found->second;
}

}  // namespace pcache::jobs
