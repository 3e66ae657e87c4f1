#pragma once

#include <map>
#include <mutex>

#include "rpc/master_methods.h"
#include "rpc/worker_methods.h"
#include "support/test_node.h"

namespace pcache::testing {

// Forwards to another Origin, and lets a test act between a call's effect and its answer.
class InterceptedOrigin final : public origin::Origin {
 public:
  // Runs once, after the next such call; an error replaces the answer.
  using Hook = std::function<Status()>;

  explicit InterceptedOrigin(std::shared_ptr<origin::Origin> inner) : inner_(std::move(inner)) {}

  // `call` is "LIST prefix" or "PUT key".
  void After(const std::string& call, Hook hook) {
    const std::scoped_lock lock(mutex_);
    hooks_[call] = std::move(hook);
  }
  [[nodiscard]] bool AllHooksFired() {
    const std::scoped_lock lock(mutex_);
    return hooks_.empty();
  }

  Status Check() override { return inner_->Check(); }
  Result<origin::Object> Head(std::string_view key) override { return inner_->Head(key); }
  Result<origin::ListPage> List(const origin::ListRequest& request) override {
    auto page = inner_->List(request);
    PCACHE_TRY(Fire("LIST " + request.prefix));
    return page;
  }
  Status Read(std::string_view key, std::string_view version, ByteRange range,
              const Sink& sink) override {
    return inner_->Read(key, version, range, sink);
  }
  Result<origin::Object> Put(const origin::Upload& upload) override {
    auto stored = inner_->Put(upload);
    PCACHE_TRY(Fire("PUT " + upload.key));
    return stored;
  }
  Status Delete(std::string_view key, const origin::Precondition& version) override {
    return inner_->Delete(key, version);
  }
  Status Abandon(std::string_view key, std::string_view write_id) override {
    return inner_->Abandon(key, write_id);
  }
  [[nodiscard]] size_t max_key_bytes() const override { return inner_->max_key_bytes(); }
  [[nodiscard]] origin::Health health() const override { return inner_->health(); }

 private:
  Status Fire(const std::string& call) {
    std::unique_lock lock(mutex_);
    auto hook = hooks_.extract(call);
    lock.unlock();
    return hook ? hook.mapped()() : Status();
  }

  const std::shared_ptr<origin::Origin> inner_;
  std::mutex mutex_;
  std::map<std::string, Hook> hooks_;
};

using Objects = std::map<std::string, std::string>;

// A node, and the everyday operations on it by path.
class Scenario : public ::testing::Test {
 protected:
  Scenario() { node_.origin = origin_; }

  client::Client& client() { return node_.client(); }

  client::NodeRef At(std::string_view path) { return Must(client().Resolve(path, false)).ref; }
  client::NodeRef ParentOf(std::string_view path) {
    return At(path.substr(0, path.rfind('/') + 1));
  }
  static std::string_view NameOf(std::string_view path) { return path.substr(path.rfind('/') + 1); }
  static client::NewNode Usual(uint32_t type) {
    return {.mode = type | (type == S_IFDIR ? 0755U : 0644U), .uid = getuid(), .gid = getgid()};
  }

  bool Exists(std::string_view path) { return client().Resolve(path, false).has_value(); }

  // Opens it for writing, creating it if need be.
  std::unique_ptr<client::File> Open(std::string_view path) {
    if (Exists(path)) return Must(client().Open(At(path), client::Access::kReadWrite));
    return Must(client().CreateFile(ParentOf(path), NameOf(path), Usual(S_IFREG))).file;
  }

  void Write(std::string_view path, std::string_view bytes, bool sync = false) {
    const auto file = Open(path);
    Must(file->Truncate(0));
    Must(file->Write(0, AsBytes(bytes)));
    Must(sync ? file->Sync() : file->Flush());
  }

  static std::string Read(client::File& file) {
    std::string bytes(Must(file.GetAttributes()).size, '?');
    bytes.resize(Must(file.Read(0, AsBuffer(bytes))));
    return bytes;
  }
  std::string Read(std::string_view path) {
    return Read(*Must(client().Open(At(path), client::Access::kRead)));
  }

  void MakeDirectory(std::string_view path) {
    Must(client().Create(ParentOf(path), NameOf(path), Usual(S_IFDIR)));
  }
  void Unlink(std::string_view path) { Must(client().Unlink(ParentOf(path), NameOf(path))); }
  void Rename(std::string_view from, std::string_view to) {
    Must(client().Rename(ParentOf(from), NameOf(from), ParentOf(to), NameOf(to), false));
  }

  void Persist() {
    ASSERT_TRUE(Eventually([&] {
      return Must(client().GetBacklog(client().root(), {.hurry = true})).operations() == 0;
    })) << Must(client().GetBacklog(client().root(), {})).items(0).error();
  }

  // The origin's files: ordinary ones, or those under `own` if it is given.
  Objects InOrigin(const std::string& own = {}) {
    Objects objects;
    for (const auto& entry :
         std::filesystem::recursive_directory_iterator(node_.origin_directory())) {
      const std::string key = entry.path().lexically_relative(node_.origin_directory());
      if (!entry.is_regular_file() ||
          (own.empty() ? key.starts_with(".pcache/") : !key.starts_with(own)))
        continue;
      std::string& bytes = objects[key] = std::string(entry.file_size(), '?');
      std::ifstream(entry.path(), std::ios::binary).read(bytes.data(), std::ssize(bytes));
    }
    return objects;
  }

  pb::MasterStatus Report() {
    pb::MasterStatusRequest request;
    request.set_measure_store(true);
    return Must(node_.dispatcher().Call(rpc::kMasterStatus, request));
  }
  pb::WorkerStatus Cache() { return Must(node_.dispatcher().Call(rpc::kWorkerStatus, {})); }

  TestNode node_;
  const std::shared_ptr<InterceptedOrigin> origin_ =
      std::make_shared<InterceptedOrigin>(node_.origin);
};

}  // namespace pcache::testing
