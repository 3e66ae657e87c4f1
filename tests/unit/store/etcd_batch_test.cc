#include <gtest/gtest.h>

#include "store/etcd/batch.h"

namespace pcache::store {
namespace {

bool ShareABatch(const Commit& first, const Commit& second) {
  etcd::Batch batch;
  EXPECT_TRUE(batch.TryAdd(first));
  return batch.TryAdd(second);
}

TEST(EtcdBatch, NoCommitMayWriteWhatAnotherDependsOn) {
  const Commit writer{.mutations = {{"k", std::nullopt}}};
  const Commit on_key{.keys = {{"k", 7}}, .mutations = {{"x", "v"}}};
  const Commit on_range{.ranges = {{"k", "l", 7}}, .mutations = {{"y", "v"}}};
  for (const Commit& reader : {on_key, on_range}) {
    EXPECT_FALSE(ShareABatch(writer, reader));
    EXPECT_FALSE(ShareABatch(reader, writer));
  }
  EXPECT_TRUE(ShareABatch(on_key, on_range));
  const Commit before_it{.ranges = {{"j", "k", 7}}, .mutations = {{"z", "v"}}};
  EXPECT_TRUE(ShareABatch(writer, before_it));
  EXPECT_TRUE(ShareABatch(before_it, writer));
}

TEST(EtcdBatch, RepeatsCollapseButDifferentConditionsStay) {
  const Commit first{.keys = {{"same", 1}, {"other", 1}}, .mutations = {{"time", "1"}}};
  const Commit second{.keys = {{"same", 1}, {"other", 2}}, .mutations = {{"time", "2"}}};
  etcd::Batch batch;
  ASSERT_TRUE(batch.TryAdd(first) && batch.TryAdd(second));
  const Commit merged = batch.Merged();
  EXPECT_EQ(merged.keys.size(), 3);
  ASSERT_EQ(merged.mutations.size(), 1);
  EXPECT_EQ(merged.mutations[0].value, "2");
}

TEST(EtcdBatch, StaysWithinTheLimitsOfOneCommit) {
  Commit most_mutations;
  Commit most_conditions{.mutations = {{"x", "v"}}};
  for (size_t i = 0; i < kMaxCommitOperations; ++i) {
    most_mutations.mutations.push_back({std::to_string(i), "v"});
    most_conditions.keys.push_back({std::to_string(i), 0});
  }
  const Commit small{.keys = {{"a", 0}}, .mutations = {{"b", "v"}}};
  EXPECT_FALSE(ShareABatch(most_mutations, small));
  EXPECT_FALSE(ShareABatch(most_conditions, small));
  EXPECT_FALSE(ShareABatch({.mutations = {{"k", std::string(kMaxCommitBytes - 1, 'v')}}}, small));
}

}  // namespace
}  // namespace pcache::store
