#include "cli/rules.h"

#include <algorithm>

#include "base/text.h"
#include "dataset/names.h"
#include "rpc/care_methods.h"
#include "rpc/dataset_methods.h"

namespace pcache::cli {

Result<pb::Rule> RuleOn(const Session& session, std::string_view operand) {
  const std::string path = PCACHE_TRY(session.PathOf(operand));
  const std::vector<std::string_view> names = Split(path, '/');
  pb::Rule rule;
  if (names.empty() || names.front() != dataset::kDirectoryName) {
    rule.set_path(path);
  } else if (names.size() == 2) {
    rule.set_dataset(std::string(names.back()));
  } else {
    return Fail(Code::kInvalid, "{}: name a whole dataset, as {}/NAME", operand,
                dataset::kDirectoryName);
  }
  return rule;
}

bool IsOnSame(const pb::Rule& a, const pb::Rule& b) {
  return a.path() == b.path() && a.dataset() == b.dataset();
}

std::string PathOf(const pb::Rule& rule) {
  return rule.dataset().empty() ? rule.path()
                                : fmt::format("/{}/{}", dataset::kDirectoryName, rule.dataset());
}

Status SetRule(const Session& session, const pb::Rule& on, pb::SetRuleRequest changes) {
  changes.set_path(on.path());
  changes.set_dataset(on.dataset());
  rpc::Payload payload;
  if (!on.dataset().empty()) {
    pb::DatasetRef ref;
    ref.set_name(on.dataset());
    payload.link = PCACHE_TRY(session.master().Call(rpc::kGetDataset, ref)).dataset().link();
  }
  const auto set = session.master().Call(rpc::kSetRule, changes, payload);
  if (!set) return Wrap(set.error(), session.Display(PathOf(on)));
  return {};
}

Result<std::vector<pb::Rule>> ListRules(const Session& session) {
  const pb::ListRulesReply reply = PCACHE_TRY(session.master().Call(rpc::kListRules, {}));
  std::vector<pb::Rule> rules(reply.rules().begin(), reply.rules().end());
  std::ranges::sort(rules, {}, [](const pb::Rule& rule) { return PathOf(rule); });
  return rules;
}

}  // namespace pcache::cli
