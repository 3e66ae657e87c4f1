#pragma once

#include <vector>

#include "cli/command.h"
#include "connect/mount_table.h"
#include "store/etcd/etcd_store.h"

namespace pcache::cli {

// Those that go with a command's own --store.
[[nodiscard]] std::vector<Flag> EtcdFlags();

[[nodiscard]] Status PlanEtcd(const Arguments& arguments, const connect::MountTable& table,
                              store::EtcdOptions& etcd);

}  // namespace pcache::cli
