#pragma once

#include "base/clock.h"
#include "master/listing/page.h"
#include "origin/origin.h"
#include "proto/inode.pb.h"
#include "store/store.h"

namespace pcache::master {

class Lister;

// What every operation works with. None of it is state: that is all in the store.
struct Context {
  store::Store& store;
  const Clock& clock;
  const pb::Link link;
  const std::shared_ptr<origin::Origin> origin;
  const Duration lease_ttl;
  PageCache& pages;
  const bool shared;  // With the other masters of a cluster.
  Lister* lister = nullptr;
};

}  // namespace pcache::master
