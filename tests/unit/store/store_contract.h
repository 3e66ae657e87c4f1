#pragma once

#include <gtest/gtest.h>

#include <memory>

#include "store/store.h"

namespace pcache::store {

// An empty store of one engine, with whatever stands behind it.
class StoreRig {
 public:
  virtual ~StoreRig() = default;

  virtual Store& store() = 0;
  // Closes the store and opens it again on the same data.
  virtual void Reopen() = 0;
};

// What store.h promises. Each engine runs it with
//   INSTANTIATE_TEST_SUITE_P(Engine, StoreContract, ::testing::Values(NewRig));
// where NewRig returns null if the engine cannot run here.
class StoreContract : public ::testing::TestWithParam<std::unique_ptr<StoreRig> (*)()> {
 protected:
  void SetUp() override {
    if (!rig_)
      GTEST_SKIP() << "NOT TESTED: this engine's server is missing; scripts/test installs it";
  }

  Store& store() { return rig_->store(); }
  void Reopen() { rig_->Reopen(); }

  Revision Put(const std::string& key, const std::string& value);
  Revision Delete(const std::string& key);
  std::optional<Record> Get(const std::string& key);

 private:
  std::unique_ptr<StoreRig> rig_ = GetParam()();
};

}  // namespace pcache::store
