// dataset diff. It reads only the two manifests.

#include "cli/array_printer.h"
#include "cli/commands/commands.h"
#include "cli/session.h"
#include "client/datasets/version.h"
#include "dataset/diff.h"
#include "dataset/names.h"

namespace pcache::cli {
namespace {

using dataset::Difference;

struct ChangeSpelling {
  char letter;
  std::string_view word;
};

ChangeSpelling SpellingOf(Difference::Kind kind) {
  switch (kind) {
    case Difference::Kind::kAdded:
      return {'A', "added"};
    case Difference::Kind::kRemoved:
      return {'D', "removed"};
    case Difference::Kind::kChanged:
      return {'M', "changed"};
    case Difference::Kind::kTraitsChanged:
      return {'T', "traits"};
  }
  std::unreachable();
}

std::string_view PathOrDot(const Difference& difference) {
  return difference.path.empty() ? std::string_view(".") : difference.path;
}

Json DifferenceJson(const Difference& difference) {
  Json json = Json::Object();
  json.Set("change", SpellingOf(difference.kind).word)
      .Set("path", PathOrDot(difference))
      .Set("directory", difference.is_directory)
      .Set("old_size", difference.old_size)
      .Set("new_size", difference.new_size);
  return json;
}

Result<std::unique_ptr<client::Version>> OpenForDiff(const Session& session,
                                                     std::string_view reference) {
  return client::OpenVersion(session.client().master(), session.client().worker(), reference, {});
}

Result<std::unique_ptr<client::Version>> OpenParent(const Session& session,
                                                    const pb::DatasetVersion& child) {
  if (child.parent() == 0) {
    return Fail(Code::kInvalid, "{}@v{} has no parent; name a version to compare it with",
                child.name(), child.number());
  }
  auto parent = OpenForDiff(session, fmt::format("{}@v{}", child.name(), child.parent()));
  if (parent) return parent;
  return Wrap(std::move(parent).error(),
              fmt::format("compare {}@v{} with its parent", child.name(), child.number()));
}

Status RunDatasetDiff(const Arguments& arguments) {
  const std::vector<std::string>& references = arguments.operands;
  for (const std::string& reference : references) PCACHE_TRY(dataset::ParseReference(reference));
  const auto session = PCACHE_TRY(Session::Open(arguments, {}));
  const auto after = PCACHE_TRY(OpenForDiff(*session, references.back()));
  const auto before = PCACHE_TRY(references.size() == 2 ? OpenForDiff(*session, references.front())
                                                        : OpenParent(*session, after->record()));

  const bool json = arguments.IsOn("json");
  ArrayPrinter array;
  const auto show = [&](const Difference& difference) -> Status {
    if (Cancelled()) return Fail(Code::kInterrupted, "interrupted");
    if (json) {
      array.Add(DifferenceJson(difference));
    } else {
      Print("{}  {}{}", SpellingOf(difference.kind).letter, PathOrDot(difference),
            difference.is_directory ? "/" : "");
    }
    return {};
  };
  PCACHE_TRY(dataset::Diff(before->manifest(), after->manifest(), show));
  if (json) array.Close();
  return {};
}

}  // namespace

Command DatasetDiffCommand() {
  return {.name = "dataset diff",
          .summary = "Show what differs between two versions, or between one and its parent",
          .operands = "[OLD] NEW",
          .min_operands = 1,
          .max_operands = 2,
          .flags = {kJsonFlag, kClusterFlag},
          .run = RunDatasetDiff};
}

}  // namespace pcache::cli
