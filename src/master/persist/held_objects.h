#pragma once

#include <optional>
#include <string_view>

#include "master/context.h"
#include "master/transaction.h"
#include "proto/shelf.pb.h"

// A dataset holds the tar archives that it has indexed where they lie. Before one is overwritten or
// deleted, the persister makes a spare copy, which the dataset reads from then on. The transactions
// are on the link's own store.
namespace pcache::master {

// Durable once it returns. A hold that has a spare keeps it, unless it is given another.
[[nodiscard]] Status ChangeHolds(Context& context, const pb::ChangeHoldsRequest& request);
[[nodiscard]] Result<pb::ListHoldsReply> ListHolds(Context& context,
                                                   const pb::ListHoldsRequest& request);

[[nodiscard]] Result<std::optional<pb::HeldObject>> FindHold(Transaction& txn,
                                                             std::string_view dataset,
                                                             const pb::Blob& object);

// Any dataset's hold on this version of the object that has no spare yet.
[[nodiscard]] Result<std::optional<pb::HeldObject>> FindHoldAtRisk(Transaction& txn,
                                                                   const pb::Blob& object);
[[nodiscard]] Status NoteSpare(Transaction& txn, const pb::Blob& object, std::string_view spare_key,
                               const std::string& spare_version);

}  // namespace pcache::master
