#include "rpc/rdma/libfabric.h"

#include <dlfcn.h>
#include <sys/utsname.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <cstdlib>
#include <cstring>
#include <thread>
#include <vector>

#include "base/clock.h"
#include "base/environment.h"
#include "base/fork_barrier.h"

namespace pcache::rpc {
namespace {

constexpr const char* kLibfabricFile = "libfabric.so.1";

// Its cache of registrations would keep a buffer open to a peer after the grant has ended.
constexpr std::array kRequiredSettings = {"FI_MR_CACHE_MAX_COUNT=0", "FI_MR_CACHE_MONITOR=disabled",
                                          "FI_EFA_MR_CACHE_ENABLE=0"};
constexpr std::array kDefaultSettings = {
    // Or it, and libraries that it links, would take over SIGINT, SIGTERM and SIGSEGV.
    "IPATH_NO_BACKTRACE=1", "HFI_NO_BACKTRACE=1", "FI_EFA_ENABLE_SHM_TRANSFER=0",
    // Or it may abort at a fork.
    "FI_EFA_FORK_SAFE=1",
    // We send it no messages, for which it would keep megabytes for each peer.
    "FI_OFI_RXM_BUFFER_SIZE=1024", "FI_OFI_RXM_MSG_RX_SIZE=16",
    // Only sizes a queue. The default asks for more than Soft-RoCE has.
    "FI_UNIVERSE_SIZE=128"};

constinit std::atomic<pid_t> libfabric_loader = 0;
constinit std::atomic<int> libfabric_uses = 0;
constinit std::atomic<bool> libfabric_ended = false;

// The environment is the only way to configure it. Swapping the whole is safe while other threads
// read it, which setenv is not, and leaves nothing for the program's children.
class LibfabricSettings {
 public:
  LibfabricSettings() : theirs_(environ) {
    static auto* const kOurs = new std::vector<const char*>;  // A reader may be in it at any time.
    kOurs->assign(kRequiredSettings.begin(), kRequiredSettings.end());
    for (char** each = environ; each != nullptr && *each != nullptr; ++each)
      kOurs->push_back(*each);
    kOurs->insert(kOurs->end(), kDefaultSettings.begin(), kDefaultSettings.end());
    kOurs->push_back(nullptr);
    environ = ours_ = const_cast<char**>(kOurs->data());
  }
  ~LibfabricSettings() {
    if (environ == ours_) environ = theirs_;
  }
  LibfabricSettings(const LibfabricSettings&) = delete;
  LibfabricSettings& operator=(const LibfabricSettings&) = delete;

 private:
  char** const theirs_;
  char** ours_;
};

// Older kernels let a fork take registered pages from under the device.
bool ForkSparesRegisteredMemory() {
  utsname system{};
  return !Variable("RDMAV_FORK_SAFE").empty() ||
         (uname(&system) == 0 && strverscmp(system.release, "5.12") >= 0);
}

void EndLibfabricUses() {
  if (libfabric_loader != getpid()) return;
  libfabric_ended = true;
  const Instant deadline = Now() + 2s;
  while (libfabric_uses > 0 && Now() < deadline) std::this_thread::sleep_for(1ms);
}

Result<Libfabric> OpenLibfabric() {
  if (!ForkSparesRegisteredMemory()) {
    return Fail(Code::kUnsupported, "before Linux 5.12, RDMA needs RDMAV_FORK_SAFE=1");
  }
  if (dlopen(kLibfabricFile, RTLD_NOW | RTLD_NOLOAD) != nullptr &&
      Variable("FI_MR_CACHE_MAX_COUNT") != "0") {
    return Fail(Code::kUnsupported,
                "the program loaded libfabric first; to share it, set FI_MR_CACHE_MAX_COUNT=0");
  }
  const LibfabricSettings settings;
  void* const file = dlopen(kLibfabricFile, RTLD_NOW | RTLD_LOCAL);
  // NOLINTNEXTLINE(concurrency-mt-unsafe): each thread has its own.
  if (file == nullptr) return Fail(Code::kUnsupported, "cannot load libfabric: {}", dlerror());
  const auto find = [file]<typename Function>(Function& function, const char* name) {
    function = reinterpret_cast<Function>(dlsym(file, name));
    return function != nullptr;
  };
  Libfabric library{};
  decltype(&fi_version) version = nullptr;
  if (!find(version, "fi_version") || !find(library.getinfo, "fi_getinfo") ||
      !find(library.freeinfo, "fi_freeinfo") || !find(library.dupinfo, "fi_dupinfo") ||
      !find(library.fabric, "fi_fabric") || !find(library.strerror, "fi_strerror")) {
    return Fail(Code::kUnsupported, "{} is not libfabric", kLibfabricFile);
  }
  // From 1.18 on, EFA's devices make the reads, rather than the library.
  library.version = std::min<uint32_t>(version(), FI_VERSION(1, 18));
  // It reads its settings at the first question, which here has no answer.
  fi_info* const hints = library.dupinfo(nullptr);
  hints->fabric_attr->prov_name = strdup("none");
  fi_info* found = nullptr;
  library.getinfo(library.version, nullptr, nullptr, 0, hints, &found);
  library.freeinfo(found);
  library.freeinfo(hints);
  libfabric_loader = getpid();
  std::ignore = std::atexit(EndLibfabricUses);
  return library;
}

}  // namespace

Status Libfabric::Check(int64_t result, std::string_view attempt) const {
  if (result >= 0) return {};
  return Fail(Code::kUnavailable, "{}: {}", attempt, strerror(static_cast<int>(-result)));
}

Result<const Libfabric*> LoadLibfabric() {
  const ForkBarrier barrier;
  static const auto* const kLoaded = new Result<Libfabric>(OpenLibfabric());
  if (!*kLoaded) return std::unexpected(kLoaded->error());
  if (libfabric_loader != getpid()) {
    return Fail(Code::kUnsupported, "libfabric belongs to the process that forked this one");
  }
  return &**kLoaded;
}

LibfabricUse::LibfabricUse() {
  ++libfabric_uses;
  allowed_ = !libfabric_ended;
}

LibfabricUse::~LibfabricUse() { --libfabric_uses; }

std::unexpected<Error> ProcessIsExiting() {
  return Fail(Code::kInterrupted, "the process is exiting");
}

}  // namespace pcache::rpc
