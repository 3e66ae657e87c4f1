#pragma once

#include <sys/types.h>

#include <memory>
#include <string>
#include <vector>

#include "store/etcd/etcd_store.h"
#include "support/scratch.h"

namespace pcache::testing {

// Runs a program from PATH to its end, and returns what it printed. Throws if it fails.
std::string RunProgram(const std::vector<std::string>& command);

// Real etcd members on loopback ports.
class EtcdCluster {
 public:
  struct Settings {
    size_t members = 3;
    std::vector<std::string> flags;
    // Given these, clients must use TLS.
    std::vector<std::string> etcdctl_tls_flags;
  };

  [[nodiscard]] static bool Installed();
  // Three members for the whole program, which no test may harm.
  static EtcdCluster& Shared();

  explicit EtcdCluster(Settings settings);
  ~EtcdCluster();
  EtcdCluster(const EtcdCluster&) = delete;
  EtcdCluster& operator=(const EtcdCluster&) = delete;

  [[nodiscard]] std::string Url(const std::string& prefix = "") const;
  [[nodiscard]] std::string UrlOf(size_t member) const;
  [[nodiscard]] std::string DataDirectory(size_t member) const;
  [[nodiscard]] size_t Leader() const;
  // Runs etcdctl against one member.
  std::string Control(const std::vector<std::string>& arguments, size_t member = 0) const;

  void Start(size_t member);
  void Kill(size_t member);
  void Signal(size_t member, int signal) const;
  // Waits until every member that was started serves. False if one has exited.
  [[nodiscard]] bool AwaitHealth();

 private:
  struct Member {
    std::string address;
    std::string peer_url;
    pid_t pid = 0;
  };

  [[nodiscard]] std::string ClientUrl(size_t member) const;

  const Settings settings_;
  TempDir directory_;
  std::vector<Member> members_;
};

// An etcd store with a scratch directory of its own.
class EtcdProcess {
 public:
  // Patient enough for a machine that is busy with other tests.
  explicit EtcdProcess(const std::string& url);
  explicit EtcdProcess(store::EtcdOptions options);

  store::Store& operator*() const { return *store_; }
  store::Store* operator->() const { return store_.get(); }

  Revision Put(const std::string& key, const std::string& value) const;
  // "(none)" if there is none.
  [[nodiscard]] std::string Get(const std::string& key) const;

 private:
  TempDir scratch_;
  std::unique_ptr<store::Store> store_;
};

}  // namespace pcache::testing

#define PCACHE_REQUIRE_ETCD()                       \
  if (!::pcache::testing::EtcdCluster::Installed()) \
  GTEST_SKIP() << "NOT TESTED: etcd and etcdctl are not on PATH; scripts/test installs them"
