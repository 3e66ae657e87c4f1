#pragma once

#include <atomic>
#include <map>
#include <mutex>
#include <random>

#include "client/datasets/version.h"
#include "client/router/router.h"
#include "dataset/names.h"
#include "rpc/dataset_methods.h"
#include "rpc/grant.h"
#include "support/manifests.h"
#include "support/test_cluster.h"

namespace pcache::testing {

// Counts the calls that go to each worker.
class CountingView final : public cluster::View {
 public:
  explicit CountingView(std::unique_ptr<cluster::View> inner) : inner_(std::move(inner)) {}

  rpc::Channel& master() override { return inner_->master(); }
  [[nodiscard]] std::shared_ptr<const cluster::Map> map() const override { return inner_->map(); }
  Result<std::shared_ptr<const cluster::Map>> Refresh() override { return inner_->Refresh(); }
  [[nodiscard]] bool IsSuspect(WorkerId id) const override { return inner_->IsSuspect(id); }
  rpc::Channel& worker(WorkerId id) override {
    const std::scoped_lock lock(mutex_);
    return channels_.try_emplace(id, *this, id).first->second;
  }

  // The calls of either kind of read since it was last asked, by worker.
  std::map<WorkerId, int> TakeReads() {
    const std::scoped_lock lock(mutex_);
    return std::exchange(reads_, {});
  }

 private:
  struct Counter final : rpc::Channel {
    Counter(CountingView& view, WorkerId id) : view(view), id(id) {}

    Status Invoke(uint32_t method, const rpc::Message& request, rpc::Message& reply,
                  rpc::Payload& payload) override {
      if (method == rpc::kReadBlob.id || method == rpc::kReadBlobs.id) {
        const std::scoped_lock lock(view.mutex_);
        ++view.reads_[id];
      }
      return view.inner_->worker(id).Invoke(method, request, reply, payload);
    }

    CountingView& view;
    WorkerId id;
  };

  const std::unique_ptr<cluster::View> inner_;
  std::mutex mutex_;
  std::map<WorkerId, Counter> channels_;
  std::map<WorkerId, int> reads_;
};

// Real workers over a directory origin that holds one version, and a master that knows only that.
class VersionRig {
 public:
  struct Shape {
    int workers = 1;
    int packs = 4;
    int files_per_pack = 80;
    uint64_t file_bytes = 16 * kKiB;
    int empty_files = 0;  // They come last, and make the manifest large.
  };

  explicit VersionRig(const Shape& shape)
      : cluster(shape.workers), link_(cluster.AddLink("/data")) {
    Store(shape);
    master_.Handle(rpc::kGetDataset, [this](const pb::DatasetRef&) -> Result<pb::DatasetReply> {
      ++master_calls;
      pb::DatasetReply reply;
      *reply.mutable_version() = record_;
      *reply.mutable_version()->mutable_manifest() = Granted(record_.manifest());
      return reply;
    });
    master_.Handle(rpc::kLocateObjects, [this](const pb::LocateObjectsRequest& request) {
      ++master_calls;
      Result<pb::LocateObjectsReply> reply;
      for (const pb::Blob& object : request.objects()) *reply->add_objects() = Granted(object);
      return reply;
    });
  }

  // On the node of worker `home`. The result must be destroyed before the next call.
  std::unique_ptr<client::Version> Open(int home, const rpc::Credential& credential = {
                                                      "", TestCluster::kSecret}) {
    access_key_ = credential.access_key;
    router.reset();
    view = std::make_unique<CountingView>(cluster.Connect(credential));
    router = client::NewRouter(*view, home == TestCluster::kNoHome ? 0 : cluster.IdOf(home), kMiB);
    return Must(client::OpenVersion(master_, *router, "set", {}));
  }

  // Reads every file that has bytes in one shuffled batch, and fails unless they are right.
  Status ReadAll(client::Version& version) {
    std::vector<std::string> read;
    std::vector<client::Version::Wanted> wanted;
    read.reserve(files_.size());
    wanted.reserve(files_.size());
    for (size_t i = 0; i < files_.size(); ++i) {
      wanted.push_back({i, AsBuffer(read.emplace_back(files_[i].size(), '\0'))});
    }
    std::ranges::shuffle(wanted, std::mt19937(wanted.size()));
    PCACHE_TRY(version.ReadBatch(wanted));
    return read == files_ ? Status() : Fail(Code::kInternal, "WRONG BYTES");
  }

  [[nodiscard]] pb::Blob Granted(pb::Blob blob) const {
    blob.set_link(link_.id());
    blob.set_id(dataset::BlobIdOf(link_.id(), blob.key(), blob.version(), blob.size()).bytes());
    pb::Content content;
    *content.mutable_base() = std::move(blob);
    const bool expired = expired_grants > 0 && expired_grants.fetch_sub(1) > 0;
    const int64_t now_ns = SystemClock().NowNs() - (expired ? 2 * rpc::kGrantLifetime.count() : 0);
    rpc::Grants(TestCluster::kSecret, access_key_, now_ns).Issue(content);
    return content.base();
  }
  [[nodiscard]] const pb::Blob& manifest() const { return record_.manifest(); }

  TestCluster cluster;
  std::unique_ptr<CountingView> view;
  std::unique_ptr<rpc::Channel> router;
  std::atomic<int> master_calls = 0;
  mutable std::atomic<int> expired_grants = 0;  // How many of the next ones are.

 private:
  dataset::Object Put(const std::string& key, std::string_view bytes) {
    cluster.PutInOrigin("/data/" + key, bytes);
    const auto origin = Must(origin::Open({.url = link_.url()}, kMiB));
    return {.key = key, .version = Must(origin->Head(key)).version, .size = bytes.size()};
  }

  void Store(const Shape& shape) {
    std::mt19937_64 random(1);
    ModelTree tree;
    auto& entries = tree.directories[""].files;
    for (int pack = 0; pack < shape.packs; ++pack) {
      std::string bytes;
      for (int i = 0; i < shape.files_per_pack; ++i) {
        std::string file;
        while (file.size() < shape.file_bytes) file += BigEndian(random());
        bytes.append(512, '\0');
        entries[fmt::format("{:06}", files_.size())].location = {
            static_cast<uint32_t>(pack), bytes.size(), file.size(),
            dataset::HashOfPiece(AsBytes(file))};
        bytes += files_.emplace_back(std::move(file));
      }
      tree.objects.push_back(Put(fmt::format("{}.tar", pack), bytes));
    }
    for (int i = 0; i < shape.empty_files; ++i) {
      std::string name = "z";
      while (name.size() < 240) name += std::to_string(random());
      entries[name.substr(0, 240)] = {};
    }
    const std::string bytes = tree.ToManifest();
    const dataset::Object stored = Put("manifest", bytes);
    record_.set_name("set");
    record_.set_number(1);
    record_.set_digest(std::string(Must(dataset::Manifest::Open(AsBytes(bytes)))->digest()));
    record_.mutable_manifest()->set_key(stored.key);
    record_.mutable_manifest()->set_version(stored.version);
    record_.mutable_manifest()->set_size(stored.size);
  }

  const pb::Link link_;
  std::vector<std::string> files_;
  pb::DatasetVersion record_;
  std::string access_key_;
  rpc::Dispatcher master_;
};

}  // namespace pcache::testing
