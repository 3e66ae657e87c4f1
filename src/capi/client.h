#pragma once

#include <pcache/pcache.h>

#include <memory>

#include "base/thread_pool.h"
#include "capi/per_process.h"
#include "connect/connection.h"

namespace pcache::capi {

// What one process has of a client.
struct Attachment {
  explicit Attachment(std::unique_ptr<connect::Connection> made);

  const std::unique_ptr<connect::Connection> connection;
  ThreadPool readers;
};

// One PCache, for a process and its descendants. Whatever was opened through it shares it, which is
// why handles may be closed in any order.
class SharedClient {
 public:
  explicit SharedClient(std::unique_ptr<connect::Connection> connection);

  // In a child this connects again: to the same PCache, whatever the variables say by then.
  [[nodiscard]] Result<Attachment*> Attach();
  [[nodiscard]] Result<const connect::Connection*> Connection();

 private:
  const connect::MountTable table_;
  const connect::Target target_;
  PerProcess<Attachment> attachment_;
  // For calls from an interrupt check, so that a signal handler can still save a checkpoint.
  PerProcess<Attachment> spare_{nullptr};
};

[[nodiscard]] pcache_attributes ToC(Ino ino, const client::Attributes& attributes);

}  // namespace pcache::capi

struct pcache_client {
  std::shared_ptr<pcache::capi::SharedClient> shared;
};
