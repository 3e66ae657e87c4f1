#include <algorithm>
#include <mutex>

#include "base/cancel.h"
#include "base/slash_path.h"
#include "cluster/fan_out.h"
#include "jobs/datasets/import/find_tars.h"
#include "jobs/datasets/shelf/layout.h"
#include "jobs/datasets/shelf/objects.h"
#include "jobs/datasets/shelf_jobs.h"
#include "rpc/job_methods.h"
#include "tar/index.h"
#include "tar/tree_builder.h"

namespace pcache::jobs {
namespace {

constexpr uint64_t kTarReadBytes = 8 * kMiB;
constexpr uint64_t kMaxTarsAtOnce = 32;
// No object can be held while the entries of a renamed directory are being queued.
constexpr Duration kHoldPatience = 5s;

class TarImporter {
 public:
  TarImporter(const DatasetContext& context, Draft& draft, const FoundTars& tars)
      : context_(context), draft_(draft), tars_(tars), objects_(tars.paths.size()) {}

  // Returns nothing if an archive was refused. The tally then names each that was.
  Result<std::optional<pb::DatasetVersion>> Import() {
    PCACHE_TRY(tree_.Add(0, {.type = tar::Member::Type::kDirectory, .traits = tars_.top}));
    const size_t threads =
        std::clamp<uint64_t>(context_.memory_bytes / kTarReadBytes, 2, kMaxTarsAtOnce);
    PCACHE_TRY(cluster::FanOut("index", threads).Run(objects_.size(), [&](size_t i) -> Status {
      Status indexed = Index(static_cast<dataset::ObjectIndex>(i));
      if (indexed || Cancelled() || Is(indexed, Code::kUnavailable)) return indexed;
      context_.tally.AddFailure(tars_.paths[i], indexed.error());
      return {};
    }));
    if (context_.tally.Read().failed() > 0) return std::nullopt;

    const auto writer = PCACHE_TRY(dataset::ManifestWriter::Create(context_.scratch_directory));
    for (const dataset::Object& object : objects_) PCACHE_TRY(writer->AddObject(object));
    dataset::Traits implied = tars_.top;
    implied.mode = S_IFDIR | 0755;
    PCACHE_TRY(tree_.WriteTo(*writer, implied, tars_.paths));
    return PCACHE_TRY(draft_.Publish({.manifest = PCACHE_TRY(writer->Finish())}));
  }

 private:
  // Straight from the origin, since only those bytes will be there later.
  Status Index(dataset::ObjectIndex index) {
    const dataset::Object& object = objects_[index] = PCACHE_TRY(Hold(tars_.paths[index]));
    std::string buffer;
    uint64_t offset = 0;
    const auto read = [&]() -> Result<ByteView> {
      buffer.resize(std::min(kTarReadBytes, object.size - offset));
      const Status got =
          ReadInto(draft_.origin(), object.key, object.version, offset, AsBuffer(buffer));
      if (Is(got, Code::kStale)) return Fail(Code::kStale, "it changed while it was being indexed");
      PCACHE_TRY(got);
      offset += buffer.size();
      context_.tally.AddDone(0, buffer.size());
      return AsBytes(buffer);
    };
    return tar::Index(read, [&](const tar::Member& member) -> Status {
      if (member.path.empty() && member.type == tar::Member::Type::kDirectory) return {};
      if (member.type != tar::Member::Type::kDirectory) context_.tally.AddDone(1, 0);
      const std::scoped_lock lock(mutex_);
      return tree_.Add(index, member);
    });
  }

  Result<dataset::Object> Hold(const std::string& path) {
    const std::string key(PathBelow(path, draft_.link().path()));
    for (const Instant deadline = Now() + kHoldPatience;;) {
      const Result<origin::Object> head = draft_.origin().Head(key);
      if (Is(head, Code::kNotFound)) break;
      PCACHE_TRY(head);
      dataset::Object object{dataset::Object::Kind::kForeign, key, head->version, head->size};
      const Status held = draft_.Hold(object);
      if (held) return object;
      if (!Is(held, Code::kWouldBlock)) return std::unexpected(held.error());
      if (Now() > deadline) break;
      PCACHE_TRY(SleepFor(100ms));
    }
    return Fail(Code::kNotFound,
                "the origin does not have it as it is now: it is being changed, is cache-only, or "
                "cannot be uploaded; see 'pcache persist'");
  }

  const DatasetContext& context_;
  Draft& draft_;
  const FoundTars& tars_;
  std::vector<dataset::Object> objects_;
  std::mutex mutex_;
  tar::TreeBuilder tree_{context_.scratch_directory};  // Guarded by mutex_ while indexing.
};

Result<std::vector<std::string>> ReadImportPaths(const Site& site) {
  std::vector<std::string> paths;
  pb::JobRef page;
  page.set_id(site.job.id());
  for (; page.page() < site.job.pages(); page.set_page(page.page() + 1)) {
    const pb::JobPaths read = PCACHE_TRY(site.master.Call(rpc::kGetJobPaths, page));
    paths.insert(paths.end(), read.paths().begin(), read.paths().end());
  }
  if (!paths.empty() && std::ranges::all_of(paths, IsPlainPath)) return paths;
  return Fail(Code::kInvalid, "an import needs absolute paths, with no '.' or '..'");
}

std::string CommonAncestorOf(const std::vector<std::string>& paths) {
  std::string_view ancestor = paths.front();
  for (const std::string& path : paths) {
    while (!IsAtOrUnder(path, ancestor)) ancestor = ParentPath(ancestor);
  }
  return std::string(ancestor);
}

}  // namespace

Status ImportTars(const DatasetContext& context) {
  const Site site = SiteOf(context);
  const std::vector<std::string> paths = PCACHE_TRY(ReadImportPaths(site));
  const auto draft = PCACHE_TRY(BeginDraft(site, CommonAncestorOf(paths)));
  auto version = [&]() -> Result<std::optional<pb::DatasetVersion>> {
    if (draft->published()) return draft->published();
    const FoundTars tars = PCACHE_TRY(FindTars(context, paths));
    if (context.tally.Read().failed() > 0) return std::nullopt;
    return TarImporter(context, *draft, tars).Import();
  }();
  if (!version || !*version) {
    draft->Discard();
    return version ? Status() : std::unexpected(version.error());
  }
  const pb::DatasetVersion& made = **version;
  NoteVersion(context.tally, made.name(), made.number());
  NoteStoredBytes(context.tally, made.manifest().size());
  context.tally.Update([&](pb::Job::Progress& progress) {
    progress.set_files(made.files());
    progress.set_bytes(made.bytes());
  });
  return {};
}

}  // namespace pcache::jobs
