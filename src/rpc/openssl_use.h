#pragma once

namespace pcache::rpc {

// To be held around any call into OpenSSL that may take one of its process-wide locks. OpenSSL does
// nothing about fork, so a child would find such a lock taken for ever. It is a ForkBarrier.
class OpenSslUse {
 public:
  OpenSslUse();
  ~OpenSslUse();
  OpenSslUse(const OpenSslUse&) = delete;
  OpenSslUse& operator=(const OpenSslUse&) = delete;

  // For a process that is exiting, before OpenSSL frees its state. Waits for the uses in progress.
  // A thread that begins another stays there for what is left of the process.
  static void EndAll();
};

}  // namespace pcache::rpc
