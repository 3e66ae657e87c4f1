#pragma once

#include "client/metadata.h"
#include "client/neighbours.h"
#include "client/readings.h"
#include "client/session.h"

namespace pcache::client {

// What all of a client's open files share.
struct Services {
  Session& session;
  Metadata& metadata;
  Neighbours& neighbours;
  Readings& readings;
  rpc::Channel& worker;
  uint64_t max_ahead_bytes = 0;
};

}  // namespace pcache::client
