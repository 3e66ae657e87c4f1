#include "csi/keeper.h"

#include <poll.h>
#include <sys/socket.h>

#include <algorithm>
#include <thread>
#include <vector>

#include "base/log.h"
#include "base/poll.h"
#include "rpc/unix_socket.h"

namespace pcache::csi {
namespace {

constexpr Duration kKeeperPatience = 3s;
constexpr Duration kKeeperPoll = 100ms;
// Callers wait meanwhile. After that a dead mount, which says so, serves them better.
constexpr Duration kLongestKeeping = 10min;

enum class KeeperWord : char {
  kDeposit = 'D',
  kReclaim = 'R',
  kLeave = 'L',
  kEnded = 'X',
  kYes = 'Y',
  kNo = 'N'
};

Status Tell(rpc::Stream& line, KeeperWord word, int descriptor = -1) {
  return line.Send({std::as_bytes(std::span(&word, 1))}, descriptor);
}

Result<KeeperWord> Listen(rpc::Stream& line) {
  KeeperWord word = KeeperWord::kNo;
  PCACHE_TRY(line.Receive(std::as_writable_bytes(std::span(&word, 1))));
  return word;
}

bool IsGranted(rpc::Stream& line, KeeperWord request) {
  return Tell(line, request) && Listen(line) == KeeperWord::kYes;
}

// Each is answered before the next is sent, so that neither can be taken for the other.
Status SendHoldings(rpc::Stream& line, const Holdings& holdings) {
  for (const UniqueFd* fd : {&holdings.estate, &holdings.connection}) {
    PCACHE_TRY(Tell(line, KeeperWord::kYes, fd->get()));
    PCACHE_TRY(Listen(line));
  }
  return {};
}

Result<Holdings> ReceiveHoldings(rpc::Stream& line) {
  Holdings holdings;
  for (UniqueFd* fd : {&holdings.estate, &holdings.connection}) {
    PCACHE_TRY(Listen(line));
    *fd = line.TakeDescriptor();
    if (!*fd) return Fail(Code::kIo, "no descriptor came");
    PCACHE_TRY(Tell(line, KeeperWord::kYes));
  }
  return holdings;
}

std::unique_ptr<rpc::Stream> CallKeeper(const std::string& socket) {
  Result<UniqueFd> connected = rpc::ConnectUnix(socket, kKeeperPatience);
  if (!connected) return nullptr;
  return std::make_unique<rpc::Stream>(*std::move(connected),
                                       rpc::Patience{.silence = kKeeperPatience});
}

}  // namespace

Keeper::Caller::Caller(UniqueFd socket) : line(std::move(socket), {.silence = kKeeperPatience}) {}

Keeper::Keeper(std::function<std::string()> find_socket)
    : find_socket_(std::move(find_socket)), thread_("keeper", [this] {
        Attend();
        return Duration();
      }) {}

void Keeper::Attend() {
  if (const std::string socket = listener_ ? "" : find_socket_(); !socket.empty()) {
    listener_ = rpc::ListenUnix(socket).value_or(UniqueFd());
  }
  std::vector<pollfd> watched = {{.fd = listener_.get(), .events = POLLIN}};
  for (const Caller& caller : callers_)
    watched.push_back({.fd = caller.line.socket(), .events = POLLIN});
  poll(watched.data(), watched.size(), kKeeperPoll / 1ms);

  const std::scoped_lock lock(mutex_);
  // An error on the connection means that it has been unmounted.
  if (holdings_.connection && IsReady(holdings_.connection.get(), 0)) holdings_ = {};
  for (auto caller = callers_.begin(); caller != callers_.end();) {
    const bool gone = IsReady(caller->line.socket(), POLLIN) && !Hear(*caller);
    caller = gone ? callers_.erase(caller) : std::next(caller);
  }
  if (watched.front().revents != 0) {
    if (UniqueFd socket(accept4(listener_.get(), nullptr, nullptr, SOCK_CLOEXEC | SOCK_NONBLOCK));
        socket)
      callers_.emplace_back(std::move(socket));
  }
  if (!IsAlone()) last_served_ = Now();
  if (Now() - last_served_ > kLongestKeeping) {
    LogError("the node's mount has not come back; its volumes are dead");
    holdings_ = {};
  }
}

Status Keeper::Hear(Caller& caller) {
  const auto answer = [&](bool yes) {
    return Tell(caller.line, yes ? KeeperWord::kYes : KeeperWord::kNo);
  };
  switch (PCACHE_TRY(Listen(caller.line))) {
    case KeeperWord::kDeposit:
      PCACHE_TRY(answer(true));
      holdings_ = PCACHE_TRY(ReceiveHoldings(caller.line));
      caller.holds = true;
      LogInfo("keeping the node's mount");
      return {};
    case KeeperWord::kReclaim:
      PCACHE_TRY(answer(IsAlone()));
      return IsAlone() ? SendHoldings(caller.line, holdings_) : Status();
    case KeeperWord::kLeave:
      if (!retiring_) caller.holds = false;
      return answer(!retiring_);
    case KeeperWord::kEnded:
      holdings_ = {};
      return {};
    default:
      return answer(false);
  }
}

bool Keeper::IsAlone() const {
  return holdings_.connection && std::ranges::none_of(callers_, &Caller::holds);
}

bool Keeper::is_alone() {
  const std::scoped_lock lock(mutex_);
  return IsAlone();
}

void Keeper::Retire() {
  {
    const std::scoped_lock lock(mutex_);
    retiring_ = true;
  }
  for (const Instant deadline = Now() + kLongestFarewell; is_alone() && Now() < deadline;)
    std::this_thread::sleep_for(kKeeperPoll);
}

void Deposit::Renew(const Holdings& holdings) {
  if (line_ && !IsReady(line_->socket(), POLLIN)) return;
  line_ = CallKeeper(socket_);
  if (line_ && !(IsGranted(*line_, KeeperWord::kDeposit) && SendHoldings(*line_, holdings)))
    line_.reset();
}

bool Deposit::MayLeave() { return line_ && IsGranted(*line_, KeeperWord::kLeave); }

void Deposit::Cancel() {
  if (line_) std::ignore = Tell(*line_, KeeperWord::kEnded);
}

Holdings Reclaim(const std::string& socket) {
  const auto line = CallKeeper(socket);
  if (!line || !IsGranted(*line, KeeperWord::kReclaim)) return {};
  return ReceiveHoldings(*line).value_or(Holdings());
}

}  // namespace pcache::csi
