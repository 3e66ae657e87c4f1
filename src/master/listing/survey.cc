#include "master/listing/survey.h"

#include <algorithm>

namespace pcache::master {
namespace {

constexpr size_t kMaxHiddenKeysReported = 16;

Listed FromObject(const pb::Link& link, std::string_view name, const origin::Object& object) {
  Listed listed{.name = std::string(name),
                .type = S_IFREG,
                .size = object.size,
                .version = object.version,
                .mtime_ns = object.mtime_ns,
                .ctime_ns = object.mtime_ns};
  if (!object.link_target.empty()) {
    pb::ListingExtra extra;
    pb::Traits& traits = *extra.mutable_traits() = UsualTraits(link, S_IFREG);
    traits.set_mode(S_IFLNK | 0777);
    traits.set_link_target(object.link_target);
    listed.type = S_IFLNK;
    listed.extra = extra.SerializeAsString();
  }
  return listed;
}

// A prefix has no time of its own, so it borrows one that does not change.
Listed FromPrefix(const pb::Inode& parent, std::string_view name) {
  return {.name = std::string(name),
          .type = S_IFDIR,
          .mtime_ns = parent.mtime_ns(),
          .ctime_ns = parent.mtime_ns()};
}

constexpr auto kLaterName = [](const auto& a, const auto& b) { return a.name() > b.name(); };

}  // namespace

void Survey::Add(const origin::ListPage& page) {
  const std::string& prefix = directory_.source();
  std::vector<Listed> entries;
  for (const origin::Object& object : page.objects) {
    if (!object.key.starts_with(prefix) || object.key == prefix) continue;
    const std::string_view name = std::string_view(object.key).substr(prefix.size());
    if (Admit(object.key, name)) entries.push_back(FromObject(link_, name, object));
  }
  for (const std::string& key : page.prefixes) {
    if (!key.starts_with(prefix) || key == prefix) continue;
    const auto name = std::string_view(key).substr(prefix.size(), key.size() - prefix.size() - 1);
    if (Admit(key, name)) entries.push_back(FromPrefix(directory_, name));
  }
  if (entries.empty()) return;
  std::ranges::sort(entries, {}, &Listed::name);
  PageWriter writer;
  for (const Listed& entry : entries) writer.Add(entry);
  runs_.push_back({entries.front().name, writer.Finish()});
}

bool Survey::Admit(const std::string& key, std::string_view name) {
  if (IsRoot(directory_) && name == kOwnDirectory) return false;
  const Status valid = CheckName(name);
  if (!valid) Hide(key, valid.error().message);
  return valid.has_value();
}

void Survey::Hide(std::string key, std::string reason) {
  if (hidden_.size() < kMaxHiddenKeysReported)
    hidden_.push_back({std::move(key), std::move(reason)});
}

void Survey::Finish(SidecarItems sidecar) {
  std::ranges::sort(runs_, {}, &Run::first_name);
  sidecar_ = std::move(sidecar);
  next_item_ = sidecar_.begin();
}

Status Survey::OpenDueRuns() {
  while (!runs_.empty() && (heap_.empty() || runs_.front().first_name <= heap_.front().name())) {
    heap_.push_back({PCACHE_TRY(Page::Decode(runs_.front().packed))});
    std::ranges::push_heap(heap_, kLaterName);
    runs_.pop_front();
  }
  return {};
}

Listed Survey::Pop() {
  std::ranges::pop_heap(heap_, kLaterName);
  OpenRun& run = heap_.back();
  Listed listed = run.page->At(run.index);
  if (++run.index < run.page->count()) {
    std::ranges::push_heap(heap_, kLaterName);
  } else {
    heap_.pop_back();
  }
  return listed;
}

Result<std::optional<Listed>> Survey::NextObject() {
  PCACHE_TRY(OpenDueRuns());
  if (heap_.empty()) return std::nullopt;
  Listed listed = Pop();
  while (!heap_.empty() && heap_.front().name() == listed.name) {
    Listed twin = Pop();
    if (twin.type == S_IFDIR) std::swap(listed, twin);
    if (listed.type == S_IFDIR && twin.size > 0) {
      Hide(directory_.source() + twin.name, "a directory has the same name");
    }
  }
  return listed;
}

Result<std::optional<Listed>> Survey::Next() {
  while (true) {
    if (!upcoming_) upcoming_ = PCACHE_TRY(NextObject());
    if (next_item_ == sidecar_.end() || (upcoming_ && upcoming_->name < next_item_->first)) {
      return std::exchange(upcoming_, std::nullopt);
    }
    const auto& [name, item] = *next_item_++;
    if (name == ".") continue;
    std::optional<Listed> object;
    if (upcoming_ && upcoming_->name == name) object.swap(upcoming_);
    if (auto listed = WithSidecar(std::move(object), &item)) return listed;
  }
}

Result<std::optional<Listed>> Probe(Context& context, const pb::Inode& directory,
                                    const std::string& name) {
  const std::string key = directory.source() + name;
  if (key.size() > context.origin->max_key_bytes()) return std::nullopt;
  std::optional<Listed> file;
  if (Result<origin::Object> head = context.origin->Head(key); !Is(head, Code::kNotFound)) {
    file = FromObject(context.link, name, PCACHE_TRY(std::move(head)));
    // Some tools mark a directory with an empty object of the same name.
    if (file->size > 0) return file;
  }
  origin::ListRequest request{.prefix = key + '/', .limit = 1};
  do {
    const origin::ListPage page = PCACHE_TRY(context.origin->List(request));
    if (!page.objects.empty() || !page.prefixes.empty()) return FromPrefix(directory, name);
    request.token = page.next_token;
  } while (!request.token.empty());
  return file;
}

}  // namespace pcache::master
