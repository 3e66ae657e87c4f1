#pragma once

#include <memory>

#include "client/file.h"
#include "proto/worker.pb.h"
#include "rpc/channel.h"

namespace pcache::client {

// Calls kBorrowBlob. Destroying the result returns the loan, so `worker` must outlive it.
[[nodiscard]] Result<std::unique_ptr<Descriptor>> BorrowBlob(rpc::Channel& worker,
                                                             const pb::BorrowBlobRequest& request);

}  // namespace pcache::client
