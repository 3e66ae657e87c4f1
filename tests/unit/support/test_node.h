#pragma once

#include <atomic>
#include <filesystem>
#include <fstream>

#include "client/client.h"
#include "jobs/upkeep.h"
#include "master/master.h"
#include "origin/open.h"
#include "proto/master.pb.h"
#include "store/rocks_store.h"
#include "support/results.h"
#include "support/scratch.h"
#include "worker/worker.h"

namespace pcache::testing {

// Runs with the real clock, but can be put forward.
class SkewedClock final : public Clock {
 public:
  [[nodiscard]] int64_t NowNs() const override { return Clock::NowNs() + skew_ns_; }
  void Advance(Duration duration) { skew_ns_ += duration.count(); }

 private:
  std::atomic<int64_t> skew_ns_ = 0;
};

// Every role of one node in this process, over a directory origin. Change the public fields, then
// Start(). Nothing is persisted until StartUpkeep().
class TestNode {
 public:
  TestNode() {
    std::filesystem::create_directories(origin_directory());
    const std::string url = Must(origin::CanonicalUrl(origin_directory()));
    origin = Must(origin::Open({.url = url}, 32 * kMiB));
    master_options.link = master::DefaultLink(url);
    master_options.link.set_upload_delay_ns(0);
    master_options.clock = &clock;
    worker_options.cache_directories = {directory_.path() + "/cache"};
    worker_options.cache_bytes = 256 * kMiB;
    std::filesystem::create_directories(worker_options.cache_directories[0]);
  }
  ~TestNode() { Stop(); }
  TestNode(const TestNode&) = delete;
  TestNode& operator=(const TestNode&) = delete;

  void Start() {
    if (!store) store = Must(store::OpenRocksStore(directory_.path() + "/store", 16 * kMiB));
    dispatcher_ = std::make_unique<rpc::Dispatcher>();
    master_ = Must(master::Start(master_options, *store, resolver(), *dispatcher_));
    worker_ = Must(worker::Start(worker_options, resolver(), *dispatcher_));
    client_ = NewClient();
  }

  // Keeps the store, the cache and the origin for the next Start().
  void Stop() {
    upkeep_.reset();
    client_.reset();
    worker_.reset();
    master_.reset();
  }

  void StartUpkeep() { upkeep_ = Must(jobs::StartUpkeep(*client_, resolver())); }
  void StopUpkeep() { upkeep_.reset(); }

  [[nodiscard]] client::LinkClient& client() { return *client_; }
  [[nodiscard]] rpc::Dispatcher& dispatcher() { return *dispatcher_; }
  [[nodiscard]] std::unique_ptr<client::LinkClient> NewClient() {
    return Must(client::Connect(*dispatcher_, *dispatcher_, {}));
  }

  [[nodiscard]] std::string origin_directory() const { return directory_.path() + "/origin"; }

  // As someone outside would.
  void PutInOrigin(const std::string& key, std::string_view bytes) const {
    const std::filesystem::path path = origin_directory() + "/" + key;
    std::filesystem::create_directories(path.parent_path());
    std::ofstream(directory_.path() + "/incoming", std::ios::binary) << bytes;
    std::filesystem::rename(directory_.path() + "/incoming", path);
  }

  SkewedClock clock;
  master::Options master_options;
  worker::Options worker_options;
  std::shared_ptr<origin::Origin> origin;

 private:
  TempDir directory_;

 public:
  std::unique_ptr<store::Store> store;  // After the directory, which must outlive it.

 private:
  origin::Resolver resolver() {
    return [this](LinkId /*link*/) -> Result<std::shared_ptr<origin::Origin>> { return origin; };
  }

  std::unique_ptr<rpc::Dispatcher> dispatcher_;
  std::unique_ptr<master::Master> master_;
  std::unique_ptr<worker::Worker> worker_;
  std::unique_ptr<client::LinkClient> client_;
  std::unique_ptr<jobs::Upkeep> upkeep_;
};

}  // namespace pcache::testing
