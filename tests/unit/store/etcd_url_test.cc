#include "store/etcd/etcd_store.h"
#include "support/results.h"

namespace pcache::store {
namespace {

using testing::FailsWith;
using testing::Must;

TEST(EtcdUrl, HasOneSpelling) {
  EXPECT_EQ(Must(CanonicalEtcdUrl("etcd://B:1,a,b:01//x//y/")), "etcd://a:2379,b:1/x/y");
  EXPECT_EQ(Must(CanonicalEtcdUrl("etcd://[0:0::1]/pcache")), "etcd://[::1]:2379");
  EXPECT_EQ(Must(CanonicalEtcdUrl("etcd://[::1]:7/")), "etcd://[::1]:7");
}

TEST(EtcdUrl, MistakesAreRefused) {
  for (const char* url : {"", "http://a", "etcd://", "etcd:///p", "etcd://a:", "etcd://a:0",
                          "etcd://a:65536", "etcd://a:1x", "etcd://::1", "etcd://[x]:1",
                          "etcd://:1", "etcd://a b", "etcd://a/p:q", "etcd://a/p?q"}) {
    EXPECT_TRUE(FailsWith(CanonicalEtcdUrl(url), Code::kInvalid)) << url;
  }
  EXPECT_TRUE(FailsWith(CanonicalEtcdUrl("etcd://a/" + std::string(101, 'p')), Code::kInvalid));
}

TEST(EtcdUrl, APasswordInItIsNotRepeated) {
  const Result<std::string> url = CanonicalEtcdUrl("etcd://me:hunter2@a");
  ASSERT_TRUE(FailsWith(url, Code::kInvalid));
  EXPECT_FALSE(url.error().message.contains("hunter2"));
}

}  // namespace
}  // namespace pcache::store
