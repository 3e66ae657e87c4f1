#pragma once

#include "base/result.h"
#include "master/context.h"
#include "proto/common.pb.h"
#include "proto/master.pb.h"
#include "proto/rules.pb.h"

namespace pcache::master {

// A link's rules, and its notes of what jobs have begun to read. proto/rules.proto has the
// contracts.

// A new quota has been counted by the time this returns.
[[nodiscard]] Result<pb::Empty> SetRule(Context& context, const pb::SetRuleRequest& request);
// For a dataset that is being forgotten, lest the rule fall on a new one of that name.
[[nodiscard]] Status DropRuleOfDataset(Context& context, const std::string& name);
[[nodiscard]] Result<pb::ListRulesReply> ListRules(Context& context,
                                                   const pb::ListRulesRequest& request);

// These do nothing unless the link warms by itself.
[[nodiscard]] Result<pb::Empty> NoteReading(Context& context, const pb::NodeRef& directory);
[[nodiscard]] Status NoteReadingOf(Context& context, const pb::Reading& reading);

}  // namespace pcache::master
