#pragma once

#include <map>
#include <memory>
#include <string>
#include <vector>

#include "cli/command.h"
#include "cli/daemon/state_directory.h"
#include "store/etcd/etcd_store.h"
#include "store/store.h"

namespace pcache::cli {

// --state, --store and what goes with that.
[[nodiscard]] std::vector<Flag> BareStoreFlags();

// A store that a command opens by itself, with no master.
class BareStore {
 public:
  // A state directory is locked, and made as one of `kind` if need be.
  [[nodiscard]] static Result<std::unique_ptr<BareStore>> Open(
      const Arguments& arguments, std::optional<connect::StateKind> kind);
  ~BareStore();
  BareStore(const BareStore&) = delete;
  BareStore& operator=(const BareStore&) = delete;

  // As master::StoreFinder, but with no revisions added.
  [[nodiscard]] Result<std::shared_ptr<store::Store>> Find(const std::string& url);
  // Null for etcd.
  [[nodiscard]] StateDirectory* state() const { return state_.get(); }
  [[nodiscard]] std::string name() const;

 private:
  BareStore() = default;

  store::EtcdOptions etcd_;
  std::string scratch_;
  std::unique_ptr<StateDirectory> state_;
  std::map<std::string, std::shared_ptr<store::Store>> stores_;
};

}  // namespace pcache::cli
