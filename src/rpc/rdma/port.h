#pragma once

#include <rdma/fi_domain.h>

#include <memory>
#include <string>
#include <vector>

#include "base/bytes.h"
#include "base/clock.h"
#include "rpc/rdma/choice.h"
#include "rpc/rdma/libfabric.h"

namespace pcache::rpc {

// A device that libfabric could open.
struct PortSpec {
  const Libfabric* library = nullptr;
  std::shared_ptr<fi_info> info;

  [[nodiscard]] std::string_view provider() const { return info->fabric_attr->prov_name; }
  [[nodiscard]] std::string_view network() const { return info->fabric_attr->name; }
  [[nodiscard]] std::string_view name() const { return info->domain_attr->name; }
  // Equal for those that can speak to each other.
  [[nodiscard]] uint64_t kind() const;
};

// All are of one kind. Loads libfabric, and fails rather than find none.
[[nodiscard]] Result<std::vector<PortSpec>> FindPorts(const FabricChoice& choice);

struct FidCloser {
  void operator()(auto* object) const {
    if (const LibfabricUse use; use) fi_close(&object->fid);
  }
};
template <typename Object>
using Fid = std::unique_ptr<Object, FidCloser>;

// Registered memory. Once it is destroyed, its key opens nothing.
struct Region {
  Fid<fid_mr> handle;
  uint64_t address = 0;  // As a peer names its first byte.
  uint64_t key = 0;
};

// An endpoint on one device, with libfabric's calls on it. Regions must not outlive it.
// Thread-safe, but for Stop.
class Port {
 public:
  enum class Reach : uint8_t { kOwnReads, kPeersReads };
  struct Completion {
    fi_context2* context = nullptr;
    Status outcome;
  };

  [[nodiscard]] static Result<std::unique_ptr<Port>> Open(const PortSpec& spec);

  [[nodiscard]] Result<Region> Register(ByteBuffer bytes, Reach reach);
  // Each call takes room that only closing the port gives back.
  [[nodiscard]] Result<fi_addr_t> AddPeer(std::string_view endpoint);
  // `out` lies in `local`. Fails with kWouldBlock while it connects, or its queue is full.
  [[nodiscard]] Status StartRead(ByteBuffer out, const Region& local, fi_addr_t peer,
                                 uint64_t address, uint64_t key, fi_context2& context);
  // Most providers connect, and some move bytes, only inside this. It may return early.
  [[nodiscard]] std::vector<Completion> Progress(Duration wait);
  // Comes before the regions are destroyed.
  void Stop() { endpoint_.reset(); }

  [[nodiscard]] const PortSpec& spec() const { return spec_; }
  [[nodiscard]] const std::string& endpoint_name() const { return endpoint_name_; }

 private:
  explicit Port(PortSpec spec) : spec_(std::move(spec)) {}

  [[nodiscard]] Status Start();

  const PortSpec spec_;
  const Libfabric& library_ = *spec_.library;
  bool can_sleep_ = true;
  std::string endpoint_name_;
  // Each uses those above it.
  Fid<fid_fabric> fabric_;
  Fid<fid_eq> events_;
  Fid<fid_domain> domain_;
  Fid<fid_av> peers_;
  Fid<fid_cq> completions_;
  Fid<fid_ep> endpoint_;
};

}  // namespace pcache::rpc
