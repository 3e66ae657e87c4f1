#pragma once

#include "proto/common.pb.h"
#include "proto/master.pb.h"
#include "proto/meta.pb.h"
#include "proto/rules.pb.h"
#include "proto/trace.pb.h"
#include "proto/trash.pb.h"
#include "rpc/channel.h"

namespace pcache::rpc {

// For looking after a PCache: rules, the trash, its metadata, and finding what is slow. The numbers
// are permanent.

// A master, about one link.
inline constexpr Method<pb::NodeRef, pb::Limits> kGetLimits{150};
// Of a directory. Nothing happens unless the link warms by itself.
inline constexpr Method<pb::NodeRef, pb::Empty> kNoteReading{151};
inline constexpr Method<pb::CheckRequest, pb::CheckReply> kCheckLink{152};
inline constexpr Method<pb::Empty, pb::Probes> kProbeLink{153};

// A master, about link 0. A rule on a dataset is set by asking about that dataset's link.
inline constexpr Method<pb::SetRuleRequest, pb::Empty> kSetRule{160};
inline constexpr Method<pb::ListRulesRequest, pb::ListRulesReply> kListRules{161};
inline constexpr Method<pb::ListTrashRequest, pb::ListTrashReply> kListTrash{162};
inline constexpr Method<pb::RestoreRequest, pb::Empty> kRestore{163};
inline constexpr Method<pb::EmptyTrashRequest, pb::Empty> kEmptyTrash{164};
inline constexpr Method<pb::DumpRequest, pb::DumpPage> kDump{165};

// A worker.
inline constexpr Method<pb::Empty, pb::Probes> kProbeDisks{270};
inline constexpr Method<pb::Empty, pb::Probes> kProbePeers{271};

// A mount's daemon, or a server.
inline constexpr Method<pb::TraceRequest, pb::TraceReply> kTrace{310};

}  // namespace pcache::rpc
