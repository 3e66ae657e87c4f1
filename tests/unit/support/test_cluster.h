#pragma once

#include <filesystem>
#include <fstream>
#include <list>
#include <thread>

#include "base/hash.h"
#include "base/slash_path.h"
#include "cli/daemon/server.h"
#include "client/namespace.h"
#include "master/master.h"
#include "origin/open.h"
#include "proto/master.pb.h"
#include "rpc/cluster_methods.h"
#include "rpc/worker_methods.h"
#include "support/results.h"
#include "support/scratch.h"

namespace pcache::testing {

// Whether `condition` comes to hold. The bound is generous, and is no claim about speed.
template <typename Condition>
[[nodiscard]] bool ComesTrue(const Condition& condition, Duration bound = 60s) {
  for (const Instant deadline = Now() + bound; !condition(); std::this_thread::sleep_for(20ms)) {
    if (Now() > deadline) return false;
  }
  return true;
}

// One node's client of a TestCluster, with shortcuts that take the cluster's paths.
struct ClusterUser {
  std::unique_ptr<cluster::View> view;
  std::unique_ptr<client::Client> client;

  [[nodiscard]] client::NodeRef Ref(std::string_view path) const {
    return Must(client->Resolve(path, false)).ref;
  }

  void MakeDirectory(std::string_view path) const {
    Must(client->Create(Ref(ParentPath(path)), LastName(path), Owned(S_IFDIR | 0755)));
  }

  [[nodiscard]] Result<std::unique_ptr<client::File>> Create(std::string_view path) const {
    const client::Node parent = PCACHE_TRY(client->Resolve(ParentPath(path), true));
    return PCACHE_TRY(client->CreateFile(parent.ref, LastName(path), Owned(0644))).file;
  }

  // Creates, writes and closes.
  [[nodiscard]] Status Write(std::string_view path, std::string_view bytes) const {
    const auto file = PCACHE_TRY(Create(path));
    PCACHE_TRY(file->Write(0, AsBytes(bytes)));
    return file->Flush();
  }

  [[nodiscard]] Result<std::string> Read(std::string_view path) const {
    const client::Node node = PCACHE_TRY(client->Resolve(path, true));
    const auto file = PCACHE_TRY(client->Open(node.ref, client::Access::kRead));
    std::string bytes(node.attributes.size, '\0');
    const auto all = std::as_writable_bytes(std::span(bytes));
    for (size_t done = 0; done < all.size();) {
      const size_t wanted = std::min<size_t>(kMiB, all.size() - done);
      const size_t count = PCACHE_TRY(file->Read(done, all.subspan(done, wanted)));
      if (count == 0) return Fail(Code::kIo, "it ended at {}", done);
      done += count;
    }
    return bytes;
  }

  [[nodiscard]] bool Persist() const {
    return ComesTrue([&] {
      return Must(client->GetBacklog(client->root(), {.hurry = true})).operations() == 0;
    });
  }

  static client::NewNode Owned(uint32_t mode) { return {mode, getuid(), getgid()}; }
};

// Real servers in this process, over loopback: a master on the embedded store, and any number of
// workers. Links have directory origins. Destroy its users first.
class TestCluster {
 public:
  static constexpr char kSecret[] = "a secret for the tests only";
  static constexpr int kNoHome = -1;

  explicit TestCluster(int workers, Duration lease_ttl = 15s) {
    master_plan_ = PlanFor("master");
    master_plan_.worker = false;
    master_plan_.lease_ttl = lease_ttl;
    StartMaster();
    master_plan_.listen = master_->addresses();
    admin_ = Connect();
    for (int i = 0; i < workers; ++i) AddWorker();
  }
  ~TestCluster() {
    admin_.reset();
    workers_.clear();
  }
  TestCluster(const TestCluster&) = delete;
  TestCluster& operator=(const TestCluster&) = delete;

  void StartMaster() { master_ = Must(cli::StartServer(master_plan_)); }
  void StopMaster() { master_.reset(); }

  // Returns its index.
  int AddWorker(const std::string& rack = "", uint64_t cache_bytes = 256 * kMiB) {
    const int index = static_cast<int>(workers_.size());
    cli::ServerPlan plan = PlanFor(fmt::format("worker-{}", index));
    plan.master = false;
    plan.cluster = master_plan_.listen;
    plan.rack = rack;
    plan.cache_directories = {plan.state + "/cache"};
    plan.cache_bytes = cache_bytes;
    workers_.push_back({std::move(plan)});
    StartWorker(index);
    return index;
  }
  // At a new address each time.
  void StartWorker(int index) {
    Slot& slot = workers_.at(index);
    std::filesystem::create_directories(slot.plan.cache_directories[0]);
    slot.server = Must(cli::StartServer(slot.plan));
    slot.id = slot.server->id();
    Must(admin_->Refresh());
  }
  void StopWorker(int index) { workers_.at(index).server.reset(); }
  // It must be stopped. It keeps its identity.
  void WipeWorker(int index) {
    std::filesystem::remove_all(workers_.at(index).plan.cache_directories[0]);
  }
  [[nodiscard]] WorkerId IdOf(int index) const { return workers_.at(index).id; }
  [[nodiscard]] pb::WorkerStatus StatusOf(int index) {
    return Must(admin_->worker(IdOf(index)).Call(rpc::kWorkerStatus, {}));
  }

  // With the secret.
  [[nodiscard]] cluster::View& admin() { return *admin_; }

  // `settings` may change the link first; a long upload delay keeps its data dirty.
  pb::Link AddLink(const std::string& path, const std::function<void(pb::Link&)>& settings = {}) {
    std::filesystem::create_directories(InOrigin(path));
    pb::Link link = master::DefaultLink(Must(origin::CanonicalUrl(InOrigin(path))));
    link.set_id(Random64() >> 2 | 2);
    link.set_path(path);
    link.set_upload_delay_ns(0);
    if (settings) settings(link);
    return Must(admin_->master().Call(rpc::kAddLink, link));
  }

  rpc::Credential AddKey(const std::string& name, const std::string& path, bool read_only = false) {
    pb::Key key;
    key.set_name(name);
    key.set_access_key(rpc::NewAccessKey());
    key.set_path(path);
    key.set_read_only(read_only);
    Must(admin_->master().Call(rpc::kAddKey, key));
    return {key.access_key(), rpc::SecretOfKey(kSecret, key.access_key())};
  }

  [[nodiscard]] std::unique_ptr<cluster::View> Connect(const rpc::Credential& credential = {
                                                           "", kSecret}) const {
    return Must(cluster::Connect({.masters = master_plan_.listen,
                                  .dial = {.credential = credential, .silence = 10s},
                                  .poll_interval = 100ms}));
  }

  // On the node of worker `home`.
  [[nodiscard]] ClusterUser NewUser(int home,
                                    const rpc::Credential& credential = {"", kSecret}) const {
    ClusterUser user{Connect(credential)};
    user.client =
        Must(client::ConnectNamespace(*user.view, {.home = home == kNoHome ? 0 : IdOf(home)}));
    return user;
  }

  // Where the origin keeps a path of the cluster.
  [[nodiscard]] std::string InOrigin(const std::string& path) const {
    return directory_.path() + "/origin" + path;
  }
  // As someone outside would.
  void PutInOrigin(const std::string& path, std::string_view bytes) const {
    std::filesystem::create_directories(std::filesystem::path(InOrigin(path)).parent_path());
    std::ofstream(directory_.path() + "/incoming", std::ios::binary) << bytes;
    std::filesystem::rename(directory_.path() + "/incoming", InOrigin(path));
  }

 private:
  struct Slot {
    cli::ServerPlan plan;
    WorkerId id = 0;
    std::unique_ptr<cli::Server> server;
  };

  [[nodiscard]] cli::ServerPlan PlanFor(const std::string& name) const {
    cli::ServerPlan plan{.state = directory_.path() + "/" + name,
                         .secret = kSecret,
                         .listen = {"127.0.0.1:0"},
                         .memory_bytes = 512 * kMiB};
    std::filesystem::create_directories(plan.state);
    return plan;
  }

  TempDir directory_;
  cli::ServerPlan master_plan_;
  std::unique_ptr<cli::Server> master_;
  std::vector<Slot> workers_;
  std::unique_ptr<cluster::View> admin_;
};

}  // namespace pcache::testing
