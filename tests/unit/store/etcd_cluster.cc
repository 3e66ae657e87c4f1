#include "store/etcd_cluster.h"

#include <fcntl.h>
#include <netinet/in.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>

#include <csignal>
#include <fstream>
#include <sstream>

#include "base/text.h"
#include "base/unique_fd.h"
#include "support/results.h"

namespace pcache::testing {
namespace {

constexpr int kEtcdStartAttempts = 3;

std::string PathOfProgram(std::string_view name) {
  const char* path = std::getenv("PATH");
  for (const std::string_view directory : Split(path != nullptr ? path : "", ':')) {
    std::string candidate = fmt::format("{}/{}", directory, name);
    if (access(candidate.c_str(), X_OK) == 0) return candidate;
  }
  return {};
}

// With an empty environment, so that no proxy or ETCD_ setting reaches it.
pid_t Spawn(std::vector<std::string> command, int output) {
  command[0] = PathOfProgram(command[0]);
  std::vector<char*> argv(command.size() + 1);
  for (size_t i = 0; i < command.size(); ++i) argv[i] = command[i].data();
  const pid_t pid = fork();
  PCACHE_CHECK(pid >= 0);
  if (pid != 0) return pid;
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  dup2(output, STDOUT_FILENO);
  dup2(output, STDERR_FILENO);
  execve(argv[0], argv.data(), &argv.back());
  _exit(1);
}

// Loopback addresses that were free a moment ago, all different.
std::vector<std::string> FreeAddresses(size_t count) {
  std::vector<UniqueFd> probes;
  std::vector<std::string> addresses;
  while (addresses.size() < count) {
    const int probe = probes.emplace_back(socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0)).get();
    sockaddr_in address{.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
    socklen_t size = sizeof(address);
    PCACHE_CHECK(bind(probe, reinterpret_cast<sockaddr*>(&address), size) == 0);
    PCACHE_CHECK(getsockname(probe, reinterpret_cast<sockaddr*>(&address), &size) == 0);
    addresses.push_back(fmt::format("127.0.0.1:{}", ntohs(address.sin_port)));
  }
  // In the order that a store tries them.
  std::ranges::sort(addresses);
  return addresses;
}

}  // namespace

std::string RunProgram(const std::vector<std::string>& command) {
  const UniqueFd output(memfd_create("output", MFD_CLOEXEC));
  int status = 0;
  waitpid(Spawn(command, output.get()), &status, 0);
  std::string text(lseek(output.get(), 0, SEEK_END), '\0');
  PCACHE_CHECK(pread(output.get(), text.data(), text.size(), 0) == std::ssize(text));
  if (status != 0) throw std::runtime_error(command[0] + " failed: " + text);
  return text;
}

bool EtcdCluster::Installed() {
  return !PathOfProgram("etcd").empty() && !PathOfProgram("etcdctl").empty();
}

EtcdCluster& EtcdCluster::Shared() {
  static EtcdCluster cluster({});
  return cluster;
}

EtcdCluster::EtcdCluster(Settings settings)
    : settings_(std::move(settings)), members_(settings_.members) {
  // Another process can take a port before etcd binds it.
  for (int attempt = 0; attempt < kEtcdStartAttempts; ++attempt) {
    const std::vector<std::string> addresses = FreeAddresses(2 * members_.size());
    for (size_t i = 0; i < members_.size(); ++i) {
      members_[i] = {addresses[2 * i], "http://" + addresses[(2 * i) + 1]};
    }
    for (size_t i = 0; i < members_.size(); ++i) Start(i);
    if (AwaitHealth()) return;
    for (size_t i = 0; i < members_.size(); ++i) {
      Kill(i);
      std::filesystem::remove_all(DataDirectory(i));
    }
  }
  std::ostringstream log;
  log << std::ifstream(DataDirectory(0) + ".log").rdbuf();
  throw std::runtime_error("etcd did not start: " + log.str());
}

EtcdCluster::~EtcdCluster() {
  for (size_t i = 0; i < members_.size(); ++i) Kill(i);
}

std::string EtcdCluster::Url(const std::string& prefix) const {
  std::string url = "etcd://";
  for (const Member& member : members_) url += member.address + ",";
  url.back() = '/';
  return url + prefix;
}

std::string EtcdCluster::UrlOf(size_t member) const { return "etcd://" + members_[member].address; }

std::string EtcdCluster::DataDirectory(size_t member) const {
  return fmt::format("{}/{}", directory_.path(), member);
}

size_t EtcdCluster::Leader() const {
  size_t leader = 0;
  const auto found = [&] {
    leader = (leader + 1) % members_.size();
    return Split(Control({"endpoint", "status"}, leader), ',').at(4) == " true";
  };
  PCACHE_CHECK(Eventually(found));
  return leader;
}

std::string EtcdCluster::Control(const std::vector<std::string>& arguments, size_t member) const {
  std::vector<std::string> command{"etcdctl", "--endpoints=" + ClientUrl(member)};
  command.insert(command.end(), settings_.etcdctl_tls_flags.begin(),
                 settings_.etcdctl_tls_flags.end());
  command.insert(command.end(), arguments.begin(), arguments.end());
  return RunProgram(command);
}

void EtcdCluster::Start(size_t member) {
  std::string peers;
  for (size_t i = 0; i < members_.size(); ++i) {
    peers += fmt::format("{}m{}={}", i == 0 ? "" : ",", i, members_[i].peer_url);
  }
  std::vector<std::string> command{"etcd",
                                   fmt::format("--name=m{}", member),
                                   "--data-dir=" + DataDirectory(member),
                                   "--listen-client-urls=" + ClientUrl(member),
                                   "--advertise-client-urls=" + ClientUrl(member),
                                   "--listen-peer-urls=" + members_[member].peer_url,
                                   "--initial-advertise-peer-urls=" + members_[member].peer_url,
                                   "--initial-cluster=" + peers,
                                   "--pre-vote",
                                   "--unsafe-no-fsync"};
  command.insert(command.end(), settings_.flags.begin(), settings_.flags.end());
  const UniqueFd log(open((DataDirectory(member) + ".log").c_str(),
                          O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0600));
  members_[member].pid = Spawn(command, log.get());
}

void EtcdCluster::Kill(size_t member) {
  const pid_t pid = std::exchange(members_[member].pid, 0);
  if (pid == 0) return;
  kill(pid, SIGKILL);
  waitpid(pid, nullptr, 0);
}

void EtcdCluster::Signal(size_t member, int signal) const {
  PCACHE_CHECK(members_[member].pid != 0 && kill(members_[member].pid, signal) == 0);
}

bool EtcdCluster::AwaitHealth() {
  bool exited = false;
  const auto settled = [&] {
    std::this_thread::sleep_for(100ms);
    for (Member& member : members_) {
      if (member.pid == 0 || waitpid(member.pid, nullptr, WNOHANG) == 0) continue;
      member.pid = 0;
      exited = true;
    }
    try {
      for (size_t i = 0; i < members_.size() && !exited; ++i) {
        if (members_[i].pid != 0) Control({"alarm", "list"}, i);
      }
      return true;
    } catch (const std::runtime_error&) {
      return false;
    }
  };
  return Eventually(settled, 60s) && !exited;
}

std::string EtcdCluster::ClientUrl(size_t member) const {
  return (settings_.etcdctl_tls_flags.empty() ? "http://" : "https://") + members_[member].address;
}

EtcdProcess::EtcdProcess(const std::string& url)
    : EtcdProcess(store::EtcdOptions{.url = url, .patience = 20s}) {}

EtcdProcess::EtcdProcess(store::EtcdOptions options) {
  options.scratch_directory = scratch_.path();
  store_ = Must(store::OpenEtcdStore(options));
}

Revision EtcdProcess::Put(const std::string& key, const std::string& value) const {
  return Must(store_->Apply({.mutations = {{key, value}}}));
}

std::string EtcdProcess::Get(const std::string& key) const {
  return Must(Must(store_->Read())->Get(key)).value_or(store::Record{.value = "(none)"}).value;
}

}  // namespace pcache::testing
