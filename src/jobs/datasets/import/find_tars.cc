#include "jobs/datasets/import/find_tars.h"

#include <algorithm>
#include <array>
#include <set>

#include "base/cancel.h"
#include "base/slash_path.h"
#include "base/text.h"
#include "proto/master.pb.h"

namespace pcache::jobs {
namespace {

// The compressed ones too, so that they are refused with the reason instead of being left out.
bool IsNamedLikeTar(std::string_view name) {
  static constexpr auto kEndings = std::to_array<std::string_view>(
      {".tar", ".tar.gz", ".tgz", ".tar.bz2", ".tbz2", ".tar.xz", ".txz", ".tar.zst", ".tar.lz4"});
  return std::ranges::any_of(kEndings, [name](auto ending) { return name.ends_with(ending); });
}

// An archive is indexed under its own key, which a link does not tell.
std::unexpected<Error> RefuseLinkToTar(std::string_view name) {
  return Fail(Code::kInvalid, "{} is a symbolic link; give the path that it leads to", name);
}

class TarFinder {
 public:
  explicit TarFinder(const DatasetContext& context) : context_(context), client_(context.client) {}

  Result<FoundTars> Find(std::span<const std::string> operands) {
    PCACHE_TRY(client_.CatchUp());
    for (const std::string& path : operands) PCACHE_TRY(Note(path, AddOperand(path)));
    if (paths_.empty() && context_.tally.Read().failed() == 0) {
      return Fail(Code::kNotFound,
                  "there is no file named *.tar here; name the archives themselves, or fold "
                  "ordinary files with 'pcache dataset create'");
    }
    found_.paths.assign(paths_.begin(), paths_.end());
    return std::move(found_);
  }

 private:
  Status Note(const std::string& path, const Status& outcome) {
    if (Cancelled()) return Fail(Code::kInterrupted, "interrupted");
    if (!outcome) context_.tally.AddFailure(path, outcome.error());
    return {};
  }

  Status AddOperand(const std::string& path) {
    client::Node node = PCACHE_TRY(client_.GetNode(client_.root()));
    std::vector<client::Node> above;
    for (const std::string_view name : Split(path, '/')) {
      above.push_back(node);
      node = PCACHE_TRY(client_.Lookup(node.ref, name));
      if (S_ISLNK(node.attributes.mode)) return RefuseLinkToTar(name);
    }
    PCACHE_TRY(AwaitUploads(node.ref));
    PCACHE_TRY(Add(path, node));
    for (const client::Node& directory : above) NarrowAccess(directory, S_IXOTH);
    return {};
  }

  // Gives up on uploads that fail. If one of them matters, its archive is found wanting later.
  Status AwaitUploads(const client::NodeRef& node) {
    for (client::BacklogQuery query{.hurry = true};; query.hurry = false) {
      const pb::Backlog backlog = PCACHE_TRY(client_.GetBacklog(node, query));
      if (backlog.operations() == 0 || backlog.failing() > 0) return {};
      query.barrier = backlog.barrier();
      PCACHE_TRY(SleepFor(50ms));
    }
  }

  Status Add(const std::string& path, const client::Node& node) {
    if (S_ISLNK(node.attributes.mode)) return RefuseLinkToTar("it");
    if (!node.is_file() && !node.is_directory()) {
      return Fail(Code::kInvalid, "it is neither a file nor a directory");
    }
    const size_t before = paths_.size();
    if (node.is_file()) {
      paths_.insert(path);
    } else {
      PCACHE_TRY(AddChildren(path, node.ref));
    }
    if (paths_.size() > before) NarrowAccess(node, node.is_file() ? S_IROTH : S_IXOTH);
    return {};
  }

  Status AddChildren(const std::string& path, const client::NodeRef& directory) {
    // Archives are often put in a bucket from outside, and none may be missed.
    PCACHE_TRY(client_.Refresh(directory));
    for (std::string after;;) {
      const auto page = PCACHE_TRY(client_.ReadDirectory(directory, after, /*with_state=*/false));
      for (const client::Node& node : page.nodes) {
        after = node.ref.name;
        if (!node.is_directory() && !IsNamedLikeTar(after)) continue;
        const std::string child = ChildPath(path, after);
        PCACHE_TRY(Note(child, Add(child, node)));
      }
      if (!page.more) return {};
    }
  }

  // `needed` is the right that a reader must have to it, as one of others.
  void NarrowAccess(const client::Node& node, uint32_t needed) {
    const client::Attributes& its = node.attributes;
    dataset::Traits& top = found_.top;
    if (top.mode == 0 && node.is_file()) top = {S_IFDIR | 0755, its.uid, its.gid, its.mtime.tv_sec};
    const bool others = (its.mode & needed) == needed;
    const bool group = its.gid == top.gid ? (its.mode >> 3 & needed) == needed : others;
    if (!others) top.mode &= ~static_cast<uint32_t>(S_IRWXO);
    if (!group) top.mode &= ~static_cast<uint32_t>(S_IRWXG);
  }

  const DatasetContext& context_;
  client::Client& client_;
  std::set<std::string> paths_;
  FoundTars found_;
};

}  // namespace

Result<FoundTars> FindTars(const DatasetContext& context, std::span<const std::string> paths) {
  return TarFinder(context).Find(paths);
}

}  // namespace pcache::jobs
