// Assembles the router's parts behind one channel.

#include "client/router/router.h"

#include "client/router/census.h"
#include "client/router/read_router.h"
#include "client/router/residency_router.h"
#include "client/router/write_router.h"

namespace pcache::client {
namespace {

class AssembledRouter final : public rpc::Channel {
 public:
  AssembledRouter(cluster::View& view, WorkerId home, uint64_t memory_bytes)
      : writes_(view, home, memory_bytes, dispatcher_),
        residency_(view, dispatcher_),
        census_(view, home, writes_, dispatcher_),
        reads_(view, home, memory_bytes, writes_, residency_, dispatcher_) {}

  Status Invoke(uint32_t method, const rpc::Message& request, rpc::Message& reply,
                rpc::Payload& payload) override {
    return dispatcher_.Invoke(method, request, reply, payload);
  }

  [[nodiscard]] rpc::Channel* home() const { return reads_.home(); }

 private:
  rpc::Dispatcher dispatcher_;
  WriteRouter writes_;
  ResidencyRouter residency_;
  Census census_;
  ReadRouter reads_;
};

}  // namespace

std::unique_ptr<rpc::Channel> NewRouter(cluster::View& view, WorkerId home, uint64_t memory_bytes) {
  if (home != 0) view.NoteHome(home);
  return std::make_unique<AssembledRouter>(view, home, memory_bytes);
}

rpc::Channel* HomeOf(rpc::Channel& workers) {
  const auto* router = dynamic_cast<const AssembledRouter*>(&workers);
  return router != nullptr ? router->home() : &workers;
}

}  // namespace pcache::client
