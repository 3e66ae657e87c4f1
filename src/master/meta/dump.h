#pragma once

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "base/result.h"
#include "proto/meta.pb.h"
#include "rpc/dispatcher.h"
#include "store/store.h"

namespace pcache::master {

// The main store for an empty URL, and otherwise one that a link has to itself.
using StoreFinder = std::function<Result<std::shared_ptr<store::Store>>(const std::string& url)>;

// All of a PCache's metadata, a page at a time, as one store would hold it. Each store is read at
// one revision. What lasts only as long as a process, such as leases and locks, is left out.
// For one thread at a time.
class Dump {
 public:
  [[nodiscard]] static Result<Dump> Begin(const StoreFinder& find_store);

  [[nodiscard]] Result<pb::DumpPage> Next();

 private:
  struct Source {
    std::shared_ptr<store::Store> store;
    std::unique_ptr<store::Snapshot> snapshot;
    std::string next;
    std::string end;
  };

  Dump() = default;

  std::vector<Source> sources_;  // The next is last.
  Revision revision_ = 0;
  bool of_cluster_ = false;
};

// A dumped key as its link knows it; empty if it is no link's.
[[nodiscard]] std::string_view LinkKeyOf(bool of_cluster, std::string_view key);

// Registers kDump, which works for as long as the result lives.
[[nodiscard]] std::shared_ptr<void> ServeDumps(StoreFinder find_store, rpc::Dispatcher& dispatcher);

}  // namespace pcache::master
