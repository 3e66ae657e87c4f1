#include "rpc/rdma/port.h"

#include <rdma/fi_cm.h>
#include <rdma/fi_endpoint.h>
#include <rdma/fi_rma.h>

#include <algorithm>
#include <array>
#include <cstring>
#include <thread>

#include "base/hash.h"
#include "base/text.h"

namespace pcache::rpc {
namespace {

constexpr size_t kCompletionQueueSize = 4096;
// Between polls of a queue that cannot be slept on.
constexpr Duration kCompletionPollPause = 20us;

// One for each device, in the library's order of preference.
std::vector<PortSpec> PortsOfProvider(const Libfabric& library, const std::string& provider) {
  const std::shared_ptr<fi_info> hints(library.dupinfo(nullptr), library.freeinfo);
  hints->caps = FI_RMA | FI_READ | FI_REMOTE_READ;
  hints->mode = FI_CONTEXT | FI_CONTEXT2;
  hints->ep_attr->type = FI_EP_RDM;
  hints->domain_attr->threading = FI_THREAD_SAFE;
  hints->domain_attr->mr_mode = FI_MR_LOCAL | FI_MR_VIRT_ADDR | FI_MR_ALLOCATED | FI_MR_PROV_KEY;
  hints->fabric_attr->prov_name = strdup(provider.c_str());
  fi_info* first = nullptr;
  if (library.getinfo(library.version, nullptr, nullptr, 0, hints.get(), &first) != 0) return {};
  const std::shared_ptr<fi_info> all(first, [&library](fi_info* list) {
    if (const LibfabricUse use; use) library.freeinfo(list);
  });

  std::vector<PortSpec> ports;
  for (fi_info* info = first; info != nullptr; info = info->next) {
    const PortSpec spec{&library, {all, info}};
    if (spec.name().ends_with("-xrc") || spec.name().ends_with("-dgram")) continue;
    // There a lender would have to know its reader's address.
    if (spec.network() == "efa-direct") continue;
    if (!ports.empty() && spec.kind() != ports.front().kind()) continue;
    if (std::ranges::count(ports, spec.name(), &PortSpec::name) == 0) ports.push_back(spec);
  }
  return ports;
}

template <typename Object, typename Make>
Status MakeFid(const Libfabric& library, Fid<Object>& object, std::string_view attempt, Make make) {
  Object* made = nullptr;
  PCACHE_TRY(library.Check(make(&made), attempt));
  object.reset(made);
  return {};
}

}  // namespace

uint64_t PortSpec::kind() const {
  return Hash64(fmt::format("{} {} {}", provider(), info->ep_attr->protocol, info->addr_format)) |
         1;
}

Result<std::vector<PortSpec>> FindPorts(const FabricChoice& choice) {
  const Libfabric& library = *PCACHE_TRY(LoadLibfabric());
  const LibfabricUse use;
  if (!use) return ProcessIsExiting();
  std::vector<PortSpec> all = PortsOfProvider(library, choice.provider);
  if (all.empty()) return Fail(Code::kNotFound, "libfabric finds no {} device", choice.provider);
  if (choice.devices.empty()) return all;
  std::vector<PortSpec> named;
  for (const std::string& name : choice.devices) {
    const auto found = std::ranges::find(all, name, &PortSpec::name);
    if (found == all.end()) {
      return Fail(Code::kNotFound, "{} has no device '{}'; it has, for one, {}", choice.provider,
                  Printable(name), all.front().name());
    }
    named.push_back(*found);
  }
  return named;
}

Result<std::unique_ptr<Port>> Port::Open(const PortSpec& spec) {
  std::unique_ptr<Port> port(new Port(spec));
  if (const Status started = port->Start(); !started) return Wrap(started.error(), spec.name());
  return port;
}

Status Port::Start() {
  const LibfabricUse use;
  if (!use) return ProcessIsExiting();
  fi_info* const info = spec_.info.get();
  PCACHE_TRY(MakeFid(library_, fabric_, "open its fabric",
                     [&](auto made) { return library_.fabric(info->fabric_attr, made, nullptr); }));
  PCACHE_TRY(MakeFid(library_, domain_, "open it",
                     [&](auto made) { return fi_domain(fabric_.get(), info, made, nullptr); }));
  fi_av_attr table{.type = FI_AV_TABLE};
  PCACHE_TRY(MakeFid(library_, peers_, "make a table of peers",
                     [&](auto made) { return fi_av_open(domain_.get(), &table, made, nullptr); }));
  PCACHE_TRY(MakeFid(library_, completions_, "make a completion queue", [&](auto made) {
    fi_cq_attr queue{
        .size = kCompletionQueueSize, .format = FI_CQ_FORMAT_CONTEXT, .wait_obj = FI_WAIT_UNSPEC};
    if (fi_cq_open(domain_.get(), &queue, made, nullptr) == 0) return 0;
    can_sleep_ = false;  // As on EFA.
    queue.wait_obj = FI_WAIT_NONE;
    return fi_cq_open(domain_.get(), &queue, made, nullptr);
  }));
  PCACHE_TRY(MakeFid(library_, endpoint_, "make an endpoint",
                     [&](auto made) { return fi_endpoint(domain_.get(), info, made, nullptr); }));
  PCACHE_TRY(library_.Check(fi_ep_bind(endpoint_.get(), &peers_->fid, 0), "bind an endpoint"));
  PCACHE_TRY(library_.Check(fi_ep_bind(endpoint_.get(), &completions_->fid, FI_TRANSMIT | FI_RECV),
                            "bind an endpoint"));
  // With nowhere to report a peer's bad read, EFA's provider aborts.
  fi_eq_attr events{.wait_obj = FI_WAIT_NONE};
  PCACHE_TRY(MakeFid(library_, events_, "make an event queue",
                     [&](auto made) { return fi_eq_open(fabric_.get(), &events, made, nullptr); }));
  PCACHE_TRY(library_.Check(fi_ep_bind(endpoint_.get(), &events_->fid, 0), "bind an endpoint"));
  PCACHE_TRY(library_.Check(fi_enable(endpoint_.get()), "enable an endpoint"));
  std::array<char, 256> name{};
  size_t size = name.size();
  PCACHE_TRY(library_.Check(fi_getname(&endpoint_->fid, name.data(), &size), "name an endpoint"));
  endpoint_name_.assign(name.data(), size);
  return {};
}

Result<Region> Port::Register(ByteBuffer bytes, Reach reach) {
  const LibfabricUse use;
  if (!use) return ProcessIsExiting();
  const fi_domain_attr& domain = *spec_.info->domain_attr;
  // Most providers choose their own.
  const uint64_t key = Random64() >> (65 - (8 * std::clamp<size_t>(domain.mr_key_size, 1, 8)));
  const uint64_t access = reach == Reach::kOwnReads ? FI_READ : FI_REMOTE_READ;
  Region region;
  PCACHE_TRY(MakeFid(library_, region.handle, "register memory (see ulimit -l)", [&](auto made) {
    return fi_mr_reg(domain_.get(), bytes.data(), bytes.size(), access, 0, key, 0, made, nullptr);
  }));
  region.key = fi_mr_key(region.handle.get());
  if ((domain.mr_mode & FI_MR_VIRT_ADDR) != 0) {
    region.address = reinterpret_cast<uintptr_t>(bytes.data());
  }
  return region;
}

Result<fi_addr_t> Port::AddPeer(std::string_view endpoint) {
  const LibfabricUse use;
  if (!use) return ProcessIsExiting();
  // The library takes the length on trust, from the name's first bytes.
  std::array<char, 256> padded{};
  endpoint.copy(padded.data(), padded.size());
  fi_addr_t peer = FI_ADDR_NOTAVAIL;
  if (endpoint.size() != endpoint_name_.size() ||
      fi_av_insert(peers_.get(), padded.data(), 1, &peer, 0, nullptr) != 1) {
    return Fail(Code::kUnavailable, "the peer's address is not one of {}", spec_.provider());
  }
  return peer;
}

Status Port::StartRead(ByteBuffer out, const Region& local, fi_addr_t peer, uint64_t address,
                       uint64_t key, fi_context2& context) {
  const LibfabricUse use;
  if (!use) return ProcessIsExiting();
  const ssize_t result = fi_read(endpoint_.get(), out.data(), out.size(),
                                 fi_mr_desc(local.handle.get()), peer, address, key, &context);
  if (result == -FI_EAGAIN) return std::unexpected(Error{Code::kWouldBlock, {}});
  return library_.Check(result, "start a read");
}

std::vector<Port::Completion> Port::Progress(Duration wait) {
  std::vector<Completion> done;
  ssize_t count = 0;
  if (const LibfabricUse use; use) {
    std::array<fi_cq_entry, 32> entries{};
    fid_cq* const queue = completions_.get();
    count = can_sleep_ && wait > 0s ? fi_cq_sread(queue, entries.data(), entries.size(), nullptr,
                                                  static_cast<int>(wait / 1ms))
                                    : fi_cq_read(queue, entries.data(), entries.size());
    for (ssize_t i = 0; i < count; ++i) {
      done.push_back({static_cast<fi_context2*>(entries[i].op_context), {}});
    }
    if (fi_eq_err_entry ignored{}; count <= 0) fi_eq_readerr(events_.get(), &ignored, 0);
    if (fi_cq_err_entry error{}; count == -FI_EAVAIL && fi_cq_readerr(queue, &error, 0) > 0) {
      done.push_back({static_cast<fi_context2*>(error.op_context),
                      library_.Check(error.err != 0 ? -std::abs(error.err) : -FI_EIO, "read")});
    }
  }
  if (done.empty() && wait > 0s) std::this_thread::sleep_for(kCompletionPollPause);
  return done;
}

}  // namespace pcache::rpc
