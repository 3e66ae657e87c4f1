#pragma once

#include <string>
#include <string_view>

#include "base/result.h"
#include "master/tree.h"
#include "proto/rules.pb.h"

namespace pcache::master {

// Read-only paths and quotas, as they bear on one transaction.
//
// A quota's usage is the sum of a few records. Each change adds to one chosen at random, so that
// writers seldom conflict, and a recount corrects the sum for what changed outside.

[[nodiscard]] Result<pb::Policy> PolicyOf(Tree& tree);

[[nodiscard]] inline bool HasQuota(const pb::Rule& rule) {
  return rule.max_bytes() != 0 || rule.max_files() != 0;
}
// Whether clients have to ask before they write.
[[nodiscard]] Result<bool> HasRulesForWriters(Tree& tree);

// Judges the tree's impacts, and adds them to the quotas. Fails with kReadOnly or kQuota.
[[nodiscard]] Status EnforceRules(Tree& tree);

// Fails with kCrossLink if the tree would have to be counted, so that `mv` copies it instead.
[[nodiscard]] Status CheckDirectoryMayMove(Tree& tree, const pb::Name& from, const pb::Name& to);

[[nodiscard]] Result<pb::Limits> GetLimits(Context& context, const pb::NodeRef& ref);

// The record that a recount writes.
[[nodiscard]] std::string CorrectionKey(const pb::Rule& rule);
[[nodiscard]] Result<pb::Usage> UsageOf(Transaction& txn, const pb::Rule& rule);
void AddUsage(pb::Usage& usage, int64_t bytes, int64_t files);

}  // namespace pcache::master
