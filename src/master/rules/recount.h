#pragma once

#include "base/result.h"
#include "master/context.h"
#include "proto/rules.pb.h"

namespace pcache::master {

// Counts what is under a quota's directory, listing it if need be, and corrects its usage. Writers
// may go on meanwhile, and it is safe to do twice.
[[nodiscard]] Status Recount(Context& context, const pb::Rule& rule);

// The same for every quota. Also drops the usage of those that have been removed.
[[nodiscard]] Status RecountAll(Context& context);

}  // namespace pcache::master
