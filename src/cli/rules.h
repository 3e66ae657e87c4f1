#pragma once

#include <string>
#include <vector>

#include "cli/json.h"
#include "cli/session.h"
#include "proto/rules.pb.h"

namespace pcache::cli {

// What `quota` and `policy` share. A rule is on a path, or on a dataset: `.datasets/NAME`.

// A rule with nothing set, on what the operand names.
[[nodiscard]] Result<pb::Rule> RuleOn(const Session& session, std::string_view operand);
[[nodiscard]] bool IsOnSame(const pb::Rule& a, const pb::Rule& b);
// As a path of the namespace.
[[nodiscard]] std::string PathOf(const pb::Rule& rule);

[[nodiscard]] Status SetRule(const Session& session, const pb::Rule& on,
                             pb::SetRuleRequest changes);
// In order of path.
[[nodiscard]] Result<std::vector<pb::Rule>> ListRules(const Session& session);

}  // namespace pcache::cli
