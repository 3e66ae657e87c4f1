#pragma once

#include <fcntl.h>
#include <spawn.h>

#include <csignal>
#include <fstream>

#include "base/cancel.h"
#include "base/environment.h"
#include "rpc/rdma/fabric.h"
#include "rpc/test_service.h"

namespace pcache::rpc {

// Two devices of libfabric's TCP provider, unless scripts/test-rdma names real ones.
inline FabricOptions TestFabricOptions() {
  const std::string named = Variable("PCACHE_TEST_RDMA");
  return {.choice = Must(ParseFabricChoice(named.empty() ? "tcp:lo,lo" : named)),
          .patience = 10s,
          .first_rest = 20ms,
          .upkeep_interval = 100ms};
}

// One that can be told to do something between hearing an offer and reading it.
class MeddlingFabric final : public Fabric {
 public:
  using Fabric::Fabric;

  static std::shared_ptr<MeddlingFabric> Started(
      const FabricOptions& options = TestFabricOptions()) {
    auto fabric = std::make_shared<MeddlingFabric>(options);
    fabric->Start();
    EXPECT_TRUE(Eventually([&] { return fabric->self().kind != 0; }))
        << fabric->Report().obstacle();
    return fabric;
  }

  void Meddle(std::function<void(pb::Offer&)> how) {
    const std::scoped_lock lock(meddling_mutex_);
    how_ = std::move(how);
  }

  // From now on a fetch gets no answer, and ends when its caller leaves.
  void Stall() { stalled_ = true; }

  Status Fetch(const pb::Offer& offer, ByteBuffer out) override {
    pb::Offer heard = offer;
    if (const std::scoped_lock lock(meddling_mutex_); how_) how_(heard);
    if (stalled_) PCACHE_TRY(SleepFor(1min));
    return Fabric::Fetch(heard, out);
  }

 private:
  std::mutex meddling_mutex_;
  std::function<void(pb::Offer&)> how_;
  std::atomic<bool> stalled_ = false;
};

// A server and a client in this process, each with a fabric.
class FabricTest : public NetworkTest {
 public:
  FabricTest() { Use(MeddlingFabric::Started(), MeddlingFabric::Started()); }

  void Use(std::shared_ptr<MeddlingFabric> clients, std::shared_ptr<MeddlingFabric> servers) {
    dial.fabric = ours = std::move(clients);
    serve.fabric = theirs = std::move(servers);
    Restart();
    EXPECT_TRUE(Echoes("which tells the client what the server has"));
  }

  // Whether the right bytes came back.
  [[nodiscard]] Result<bool> Echo(size_t size) const {
    const std::string_view sent = std::string_view(bytes).substr(bytes.size() - size);
    std::string room(size, '\0');
    Payload payload{.request = AsBytes(sent), .reply = AsBuffer(room)};
    PCACHE_TRY(channel->Call(kEcho, Saying("message"), payload));
    return room == sent && payload.reply_size == size;
  }

  // Of those bytes, how many went each way by RDMA.
  [[nodiscard]] std::pair<size_t, size_t> EchoAndCount(size_t size) const {
    const pb::TransportStatus before = ours->Report();
    EXPECT_TRUE(Echo(size).value_or(false));
    const pb::TransportStatus after = ours->Report();
    return {after.rdma_sent_bytes() - before.rdma_sent_bytes(),
            after.rdma_received_bytes() - before.rdma_received_bytes()};
  }
  [[nodiscard]] bool EchoesByRdma(size_t size = kMiB) const {
    return EchoAndCount(size) == std::pair(size, size);
  }
  [[nodiscard]] bool EchoesByTcp(size_t size = kMiB) const {
    return EchoAndCount(size) == std::pair(size_t{0}, size_t{0});
  }

  const std::string bytes = testing::RandomBytes(kMaxPayloadBytes, 1);
  std::shared_ptr<MeddlingFabric> ours;
  std::shared_ptr<MeddlingFabric> theirs;
};

// The same server in a process of its own, since a forked one could not use libfabric.
class PeerProcess {
 public:
  static constexpr const char* kAddressFile = "PCACHE_TEST_PEER_ADDRESS_FILE";

  PeerProcess() {
    const std::string file = directory_.path() + "/address";
    const std::string setting = fmt::format("{}={}", kAddressFile, file);
    std::vector<const char*> variables = {setting.c_str()};
    for (char** each = environ; *each != nullptr; ++each) variables.push_back(*each);
    variables.push_back(nullptr);
    std::array<const char*, 5> words = {"fabric_test", "--gtest_also_run_disabled_tests",
                                        "--gtest_filter=*.DISABLED_ServeAsPeer", "--gtest_brief=1"};
    PCACHE_CHECK(posix_spawn(&pid_, "/proc/self/exe", nullptr, nullptr,
                             const_cast<char**>(words.data()),
                             const_cast<char**>(variables.data())) == 0);
    EXPECT_TRUE(
        Eventually([&] { return std::getline(std::ifstream(file), address_).good(); }, 120s));
  }
  ~PeerProcess() { Kill(); }
  PeerProcess(const PeerProcess&) = delete;
  PeerProcess& operator=(const PeerProcess&) = delete;

  void Kill() {
    if (pid_ == 0) return;
    kill(pid_, SIGKILL);
    waitpid(std::exchange(pid_, 0), nullptr, 0);
  }
  void Freeze() const {
    kill(pid_, SIGSTOP);
    waitpid(pid_, nullptr, WUNTRACED);
  }
  void Thaw() const { kill(pid_, SIGCONT); }

  [[nodiscard]] const std::string& address() const { return address_; }

 private:
  testing::TempDir directory_;
  pid_t pid_ = 0;
  std::string address_;
};

}  // namespace pcache::rpc
