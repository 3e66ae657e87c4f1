#pragma once

#include <memory>

#include "store/store.h"

namespace pcache::store {

// Makes every commit survive a power failure before it returns. A cluster needs that of its
// embedded store, because the other nodes run on and have acted on what they were told.
class SyncedStore final : public Store {
 public:
  explicit SyncedStore(std::unique_ptr<Store> inner) : inner_(std::move(inner)) {}

  Result<std::unique_ptr<Snapshot>> Read() override { return inner_->Read(); }
  Result<Revision> Apply(const Commit& commit) override {
    const Revision revision = PCACHE_TRY(inner_->Apply(commit));
    PCACHE_TRY(inner_->Sync());
    return revision;
  }
  Status Sync() override { return inner_->Sync(); }
  Result<Changes> WatchPrefix(std::string_view prefix, Revision after, size_t limit,
                              Duration wait) override {
    return inner_->WatchPrefix(prefix, after, limit, wait);
  }

 private:
  const std::unique_ptr<Store> inner_;
};

}  // namespace pcache::store
