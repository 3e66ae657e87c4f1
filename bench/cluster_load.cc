// Loads a cluster through the client library, with no mount in the way.
//
// Usage: cluster_load read   THREADS SECONDS MASTERS HOME DIRECTORY LOCAL_COPY
//        cluster_load write  THREADS SECONDS MASTERS HOME DIRECTORY FILE_BYTES MOST_FILES
//        cluster_load commit THREADS SECONDS ETCD_URL
//
// `read` reads each file of the directory once. `write` creates, writes and closes new ones, in
// folders of 1,000. `commit` makes one-key transactions on etcd, without PCache. HOME is a worker's
// id, or 0. PCACHE_SECRET has the cluster's secret.
//
// Prints "ready" and waits for a line, so that several can start together. Then prints how many
// files or commits it finished a second.

#include <fcntl.h>

#include <algorithm>
#include <atomic>
#include <cstdlib>
#include <iostream>
#include <random>
#include <thread>

#include "base/hash.h"
#include "base/text.h"
#include "base/unique_fd.h"
#include "client/namespace.h"
#include "store/etcd/client.h"

namespace pcache {
namespace {

constexpr size_t kBlockBytes = kMiB;
constexpr size_t kSampleBytes = 16;
constexpr uint64_t kFilesInFolder = 1000;

using Words = std::vector<std::string>;

template <typename T>
T OrExit(Result<T> result) {
  if (result) return detail::Unwrap(std::move(result));
  std::cerr << "cluster_load: " << result.error().message << '\n';
  std::_Exit(1);
}

// Each thread's rate is taken up to the last step that it finished while all were still busy, so
// the figure is that of the steady state, whatever the size of a step.
void Measure(const Words& words, uint64_t steps,
             const std::function<Status(uint64_t step, ByteBuffer block)>& take_step) {
  std::vector<double> rates(std::stoul(words[1]));
  const std::chrono::duration<double> limit(std::stod(words[2]));
  std::cout << "ready\n" << std::flush;
  if (std::string go; !std::getline(std::cin, go)) return;

  const Instant began = Now();
  std::atomic<uint64_t> next = 0;
  std::atomic<bool> over = false;
  std::vector<std::jthread> threads;
  threads.reserve(rates.size());
  for (double& rate : rates) {
    threads.emplace_back([&] {
      std::string block(kBlockBytes, 'x');
      for (uint64_t finished = 1, step = next++; step < steps; ++finished, step = next++) {
        OrExit(take_step(step, AsBuffer(block)));
        if (finished == 1 || !over) rate = finished / ((Now() - began) / 1.0s);
        if (Now() - began > limit) break;
      }
      over = true;
    });
  }
  threads.clear();
  std::cout << std::accumulate(rates.begin(), rates.end(), 0.0) << '\n';
}

struct Attached {
  explicit Attached(const Words& words) {
    const char* secret = std::getenv("PCACHE_SECRET");
    cluster::ViewOptions options{
        .dial = {.credential = {.secret = secret != nullptr ? secret : ""}}};
    for (const std::string_view master : Split(words[3], ',')) options.masters.emplace_back(master);
    view = OrExit(cluster::Connect(options));
    client = OrExit(client::ConnectNamespace(*view, {.home = std::stoull(words[4], nullptr, 16)}));
    directory = OrExit(client->Resolve(words[5], /*follow=*/false)).ref;
  }

  std::unique_ptr<cluster::View> view;
  std::unique_ptr<client::Client> client;
  client::NodeRef directory;
};

Status ReadAndCheck(client::Client& client, const client::Node& node, const std::string& copy,
                    ByteBuffer block) {
  const UniqueFd original(open(copy.c_str(), O_RDONLY | O_CLOEXEC));
  const auto file = PCACHE_TRY(client.Open(node.ref, client::Access::kRead));
  std::string sample(kSampleBytes, '\0');
  for (uint64_t done = 0; done < node.attributes.size;) {
    const size_t count = PCACHE_TRY(file->Read(done, block));
    done += count;
    if (count < kSampleBytes ||
        pread(original.get(), sample.data(), kSampleBytes, done - kSampleBytes) != kSampleBytes ||
        AsText(block.first(count).last(kSampleBytes)) != sample) {
      return Fail(Code::kCorrupt, "wrong bytes in {}, before offset {}", node.ref.name, done);
    }
  }
  return {};
}

void ReadFiles(const Words& words) {
  const Attached to(words);
  std::vector<client::Node> files;
  for (bool more = true; more;) {
    const client::DirectoryPage page = OrExit(
        to.client->ReadDirectory(to.directory, files.empty() ? "" : files.back().ref.name, false));
    files.insert(files.end(), page.nodes.begin(), page.nodes.end());
    more = page.more;
  }
  std::ranges::shuffle(files, std::mt19937_64(1));
  Measure(words, files.size(), [&](uint64_t step, ByteBuffer block) {
    return ReadAndCheck(*to.client, files[step], words[6] + "/" + files[step].ref.name, block);
  });
}

void WriteFiles(const Words& words) {
  const Attached to(words);
  const uint64_t file_bytes = std::stoull(words[6]);
  const uint64_t writer = Random64();
  std::mutex mutex;
  std::vector<client::NodeRef> folders;  // Guarded by mutex.
  const auto folder_of = [&](uint64_t step) {
    const std::scoped_lock lock(mutex);
    while (folders.size() <= step / kFilesInFolder) {
      const std::string name = fmt::format("{:016x}-{}", writer, folders.size());
      folders.push_back(
          OrExit(to.client->Create(to.directory, name,
                                   {.mode = S_IFDIR | 0755, .uid = geteuid(), .gid = getegid()}))
              .ref);
    }
    return folders[step / kFilesInFolder];
  };
  folder_of(0);  // Which also takes the lease, before the clock starts.
  Measure(words, std::stoull(words[7]), [&](uint64_t step, ByteBuffer block) -> Status {
    const client::CreatedFile created = PCACHE_TRY(
        to.client->CreateFile(folder_of(step), fmt::format("sample_{:09}.bin", step),
                              {.mode = S_IFREG | 0644, .uid = geteuid(), .gid = getegid()}));
    for (uint64_t done = 0; done < file_bytes; done += block.size()) {
      PCACHE_TRY(created.file->Write(done, block.first(std::min(block.size(), file_bytes - done))));
    }
    return created.file->Flush();
  });
}

void CommitToEtcd(const Words& words) {
  namespace etcd = store::etcd;
  const auto client = OrExit(
      etcd::Client::New({.url = words[3], .patience = 30s}, OrExit(etcd::ParseUrl(words[3]))));
  OrExit(client->StatusOfAny());
  const uint64_t writer = Random64();
  Measure(words, UINT64_MAX, [&](uint64_t step, ByteBuffer /*block*/) -> Status {
    const std::string key = fmt::format("/baseline/{:016x}/{}", writer, step);
    etcd::pb::TxnRequest request;
    etcd::pb::Compare& absent = *request.add_compares();
    absent.set_key(key);
    absent.set_target(etcd::pb::Compare::CREATED);
    absent.set_create_revision(0);
    etcd::pb::Operation::Put& put = *request.add_on_success()->mutable_put();
    put.set_key(key);
    put.set_value(std::string(100, 'x'));
    if (PCACHE_TRY(client->Txn(request)).succeeded()) return {};
    return Fail(Code::kConflict, "{} exists", key);
  });
}

}  // namespace
}  // namespace pcache

int main(int argc, char** argv) {
  const pcache::Words words(argv + 1, argv + argc);
  if (words.size() == 7 && words[0] == "read") {
    pcache::ReadFiles(words);
  } else if (words.size() == 8 && words[0] == "write") {
    pcache::WriteFiles(words);
  } else if (words.size() == 4 && words[0] == "commit") {
    pcache::CommitToEtcd(words);
  } else {
    std::cerr << "usage: see the top of bench/cluster_load.cc\n";
    return 2;
  }
  return 0;
}
