#pragma once

#include <functional>

#include "master/tree.h"

namespace pcache::master {

using Body = std::function<Status(Tree&)>;

// Runs `body` in a transaction, again after each errand or lost race, until it commits or fails.
// So `body` must do nothing outside the transaction that it cannot repeat.
// Returns the revision at which its result holds.
[[nodiscard]] Result<Revision> Transact(Context& context, const Body& body);

// Transact for a body that returns something.
template <typename T>
[[nodiscard]] Result<T> Compute(Context& context, const std::function<Result<T>(Tree&)>& body) {
  T value{};
  PCACHE_TRY(Transact(context, [&](Tree& tree) -> Status {
    value = PCACHE_TRY(body(tree));
    return {};
  }));
  return value;
}

// Transact for a client's request: it needs a live lease, and a repeat of it changes nothing and
// leaves the first answer in `reply`.
[[nodiscard]] Result<Revision> TransactOnce(Context& context, const pb::Caller& caller,
                                            rpc::Message& reply, const Body& body);

// A request that may as well run twice needs no receipt.
enum class Repeat : bool { kHarmful, kHarmless };

// TransactOnce for a change to the namespace, which answers with the node it changed.
[[nodiscard]] Result<pb::NodeReply> Mutate(Context& context, const pb::Caller& caller,
                                           const std::function<Result<Child>(Tree&)>& body,
                                           Repeat repeat = Repeat::kHarmful);

[[nodiscard]] Status CheckLease(Transaction& txn, LeaseId lease);

}  // namespace pcache::master
