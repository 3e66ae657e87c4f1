#pragma once

#include "rpc/channel.h"

namespace pcache::cluster {

// A cluster's masters, as the master of one link.
class LinkChannel final : public rpc::Channel {
 public:
  LinkChannel(rpc::Channel& masters, LinkId link) : masters_(masters), link_(link) {}

  Status Invoke(uint32_t method, const rpc::Message& request, rpc::Message& reply,
                rpc::Payload& payload) override {
    payload.link = link_;
    return masters_.Invoke(method, request, reply, payload);
  }

 private:
  rpc::Channel& masters_;
  const LinkId link_;
};

}  // namespace pcache::cluster
