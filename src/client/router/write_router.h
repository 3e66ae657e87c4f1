#pragma once

#include <memory>
#include <string>

#include "cluster/view.h"
#include "rpc/dispatcher.h"

namespace pcache::client {

// The router's write side. An append goes to this node's worker at once, and down its stripe's
// chain in the background. A flush brings stripes to their number of copies. Thread-safe.
class WriteRouter {
 public:
  // Registers kAppendBlob, kFlushBlobs, kSealBlobs and kReleasePersisted. At most `window_bytes`
  // are on their way at once. `patience` is how long bytes may be on no worker that answers.
  WriteRouter(cluster::View& view, WorkerId home, uint64_t window_bytes,
              rpc::Dispatcher& dispatcher, Duration patience = 30s);
  ~WriteRouter();
  WriteRouter(const WriteRouter&) = delete;
  WriteRouter& operator=(const WriteRouter&) = delete;

  // Returns once what this client has appended to the blob can be read from its holders: at once
  // for a blob that it is not writing.
  [[nodiscard]] Status Settle(BlobId blob);

  // What lets a key read a blob that this client is writing; empty for any other.
  [[nodiscard]] std::string GrantFor(BlobId blob);

 private:
  class Parts;

  std::unique_ptr<Parts> parts_;
};

}  // namespace pcache::client
