#include "origin/minio.h"

#include <fcntl.h>
#include <netinet/in.h>
#include <sys/prctl.h>
#include <sys/wait.h>

#include <csignal>

#include "base/hash.h"
#include "base/text.h"
#include "base/unique_fd.h"
#include "origin/s3/bucket.h"
#include "support/results.h"

namespace pcache::testing {
namespace {

constexpr int kStartAttempts = 3;

std::string FindOnPath(std::string_view name) {
  const char* path = std::getenv("PATH");
  for (const std::string_view directory : Split(path != nullptr ? path : "", ':')) {
    std::string candidate = fmt::format("{}/{}", directory, name);
    if (access(candidate.c_str(), X_OK) == 0) return candidate;
  }
  return {};
}

std::vector<char*> NullTerminated(std::vector<std::string>& words) {
  std::vector<char*> pointers(words.size() + 1);
  for (size_t i = 0; i < words.size(); ++i) pointers[i] = words[i].data();
  return pointers;
}

}  // namespace

int FreePort() {
  const UniqueFd probe(socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0));
  sockaddr_in address{.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
  socklen_t size = sizeof(address);
  PCACHE_CHECK(bind(probe.get(), reinterpret_cast<sockaddr*>(&address), size) == 0);
  PCACHE_CHECK(getsockname(probe.get(), reinterpret_cast<sockaddr*>(&address), &size) == 0);
  return ntohs(address.sin_port);
}

const Minio* Minio::Shared() {
  static const std::string kProgram = FindOnPath("minio");
  if (kProgram.empty()) return nullptr;
  static const Minio kServer(kProgram);
  return &kServer;
}

Minio::Minio(const std::string& program) {
  // Another process can take the port before the server binds it.
  for (int attempt = 0; attempt < kStartAttempts; ++attempt) {
    if (Start(program)) return;
  }
  throw std::runtime_error("minio did not start");
}

Minio::~Minio() {
  kill(pid_, SIGKILL);
  waitpid(pid_, nullptr, 0);
}

bool Minio::Start(const std::string& program) {
  const std::string address = fmt::format("127.0.0.1:{}", FreePort());
  endpoint_ = "http://" + address;
  std::vector<std::string> command{program,     "server", "--quiet",
                                   "--address", address,  directory_.path() + "/data"};
  std::vector<std::string> variables{"HOME=" + directory_.path(), "MINIO_ROOT_USER=tester",
                                     "MINIO_ROOT_PASSWORD=tester-secret", "MINIO_UPDATE=off",
                                     "MINIO_BROWSER=off"};
  const std::vector<char*> argv = NullTerminated(command);
  const std::vector<char*> envp = NullTerminated(variables);
  pid_ = fork();
  PCACHE_CHECK(pid_ >= 0);
  if (pid_ == 0) {
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    const int null = open("/dev/null", O_WRONLY);
    dup2(null, STDOUT_FILENO);
    dup2(null, STDERR_FILENO);
    execve(argv[0], argv.data(), envp.data());
    _exit(1);
  }

  origin::http::Client client("");
  bool exited = false;
  const auto settled = [&] {
    std::this_thread::sleep_for(20ms);
    exited = waitpid(pid_, nullptr, WNOHANG) != 0;
    return exited ||
           Must(client.Send({.url = endpoint_ + "/minio/health/cluster", .bypass_proxy = true}))
               .ok();
  };
  PCACHE_CHECK(Eventually(settled, 60s));
  return !exited;
}

origin::s3::Settings Minio::NewBucket(const std::string& prefix) const {
  const std::string url =
      fmt::format("s3://test-{:x}{}{}", Random64(), prefix.empty() ? "" : "/", prefix);
  origin::s3::Settings settings = Must(origin::s3::ResolveSettings(
      {.url = url, .endpoint = endpoint_}, {{"HOME", directory_.path()},
                                            {"AWS_EC2_METADATA_DISABLED", "true"},
                                            {"AWS_ACCESS_KEY_ID", "tester"},
                                            {"AWS_SECRET_ACCESS_KEY", "tester-secret"}}));
  Must(origin::s3::Bucket(settings).Require({.method = "PUT"}));
  return settings;
}

}  // namespace pcache::testing
