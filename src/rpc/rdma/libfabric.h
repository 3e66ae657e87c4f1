#pragma once

#include <rdma/fabric.h>

#include <string_view>

#include "base/result.h"

namespace pcache::rpc {

// The few functions that libfabric exports. The rest of its interface is inline.
struct Libfabric {
  decltype(&fi_getinfo) getinfo;
  decltype(&fi_freeinfo) freeinfo;
  decltype(&fi_dupinfo) dupinfo;
  decltype(&fi_fabric) fabric;
  decltype(&fi_strerror) strerror;
  uint32_t version;  // Of the interface, to ask for.

  // Turns a negative result of one of its calls into an error.
  [[nodiscard]] Status Check(int64_t result, std::string_view attempt) const;
};

// Loads it, once, and for the life of the process. Fails with kUnsupported if it is not installed,
// or cannot be used safely; as in the child of a process that had loaded it.
[[nodiscard]] Result<const Libfabric*> LoadLibfabric();

// To be held around every call into the library, and tested first. It is false once the process is
// exiting, when the library frees its state whatever other threads are doing.
class LibfabricUse {
 public:
  LibfabricUse();
  ~LibfabricUse();
  LibfabricUse(const LibfabricUse&) = delete;
  LibfabricUse& operator=(const LibfabricUse&) = delete;

  explicit operator bool() const { return allowed_; }

 private:
  bool allowed_;
};

[[nodiscard]] std::unexpected<Error> ProcessIsExiting();

}  // namespace pcache::rpc
