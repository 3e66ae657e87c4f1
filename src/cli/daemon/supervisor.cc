#include "cli/daemon/supervisor.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/prctl.h>
#include <sys/signalfd.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <csignal>
#include <cstdio>
#include <filesystem>

#include "base/log.h"
#include "base/poll.h"
#include "base/slash_path.h"
#include "base/thread_pool.h"
#include "cli/daemon/handover.h"
#include "cli/daemon/mount_door.h"
#include "cli/output.h"
#include "connect/state_layout.h"
#include "rpc/stream.h"
#include "rpc/unix_socket.h"

namespace pcache::cli {
namespace {

// Callers wait meanwhile. After that a dead mount, which says so, serves them better.
constexpr Duration kLongestVacancy = 5min;
constexpr Duration kFirstRestartPause = 100ms;
constexpr Duration kLongestRestartPause = 5s;
// A daemon that lasts this long has not died of starting.
constexpr Duration kProvenLife = 1s;
constexpr Duration kAbdicationTime = 15s;
constexpr Duration kDepositInterval = 100ms;

// What the two say to each other, a byte at a time. The daemon's death closes the socket. That
// comes before its exit, which can be held up by a request that only the next daemon will answer.
enum class Word : char { kReady = 'R', kStopping = 'S', kAbdicate = 'A' };

Status Say(rpc::Stream& line, Word word, int descriptor = -1) {
  return line.Send({std::as_bytes(std::span(&word, 1))}, descriptor);
}

Result<Word> Hear(rpc::Stream& line) {
  Word word = Word::kStopping;
  PCACHE_TRY(line.Receive(std::as_writable_bytes(std::span(&word, 1))));
  return word;
}

class Supervisor {
 public:
  Supervisor(const MountPlan& plan, const StartMount& start) : plan_(plan), start_(start) {}

  Status Run(Succession& succession, const std::function<Status()>& started) {
    PCACHE_TRY(TakeSignals());
    if (succession.kept.connection) return CarryOn(std::move(succession.kept));
    std::unique_ptr<TakeOver> taking;
    const bool upgrade = succession.upgrade;
    if (upgrade) {
      taking = PCACHE_TRY(TakeOver::Begin(plan_, holdings_));
    } else {
      holdings_.estate = PCACHE_TRY(Estate::Create());
    }
    PCACHE_TRY(Spawn(/*first=*/true));
    while (line_ && !ready_) Attend(kLongestRestartPause);
    if (!ready_) {
      if (upgrade) Warn("the upgrade failed, so the mount goes on as it was");
      PCACHE_TRY(AwaitExit());
      return Reported();
    }
    if (taking) std::exchange(taking, nullptr)->Confirm();
    Listen();
    // A caller that gave up on a new mount does not want it; but an upgraded one is in use.
    if (!started() && !upgrade) Stop();
    return Watch();
  }

 private:
  // Pods are using it, so a daemon that cannot start is tried again, as after a crash.
  Status CarryOn(Holdings kept) {
    holdings_ = std::move(kept);
    Listen();
    PCACHE_TRY(Spawn(/*first=*/false));
    return Watch();
  }

  Status TakeSignals() {
    sigset_t signals = StopSignals();
    sigaddset(&signals, SIGCHLD);
    std::ignore = std::signal(SIGCHLD, SIG_DFL);
    std::ignore = std::signal(SIGPIPE, SIG_IGN);
    std::ignore = std::signal(SIGXFSZ, SIG_IGN);
    pthread_sigmask(SIG_BLOCK, &signals, nullptr);
    signals_.Reset(signalfd(-1, &signals, SFD_CLOEXEC | SFD_NONBLOCK));
    return signals_ ? Status() : FailErrno(errno, "cannot start the supervisor");
  }

  Status Watch() {
    Duration pause{};
    Instant vacant_since = Now();
    while (true) {
      const Instant spawned = Now();
      while (line_) Attend(kLongestVacancy);
      if (handed_over_) return {};
      if (ready_) vacant_since = Now();
      pause = ready_ && Now() - spawned > kProvenLife
                  ? Duration()
                  : std::clamp(2 * pause, kFirstRestartPause,
                               ready_ ? kFirstRestartPause : kLongestRestartPause);
      for (const Instant due = Now() + pause; Now() < due && !stopping_;) Attend(due - Now());
      if (handed_over_) return {};
      // An error on the connection means that it has been unmounted.
      if (stopping_ || IsReady(holdings_.connection.get(), 0)) return AwaitExit();
      if (Now() - vacant_since > kLongestVacancy) {
        LetGo();
        return Fail(Code::kIo, "no daemon could start for {} minutes; giving up",
                    kLongestVacancy / 1min);
      }
      if (const Status forked = Spawn(/*first=*/false); !forked)
        LogError("{}", forked.error().message);
    }
  }

  Status Spawn(bool first) {
    ready_ = false;
    std::array<int, 2> ends{};
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0, ends.data()) != 0) {
      return FailErrno(errno, "cannot start the daemon");
    }
    UniqueFd ours(ends[0]);
    UniqueFd theirs(ends[1]);
    std::ignore = std::fflush(nullptr);
    const pid_t self = getpid();
    const pid_t child = fork();
    if (child < 0) return FailErrno(errno, "cannot start the daemon");
    if (child == 0) ExitWith(BeDaemon(first, self, std::move(theirs)));
    daemon_ = child;
    exit_status_.reset();
    line_ = std::make_unique<rpc::Stream>(std::move(ours));
    return {};
  }

  // In the child.
  Status BeDaemon(bool first, pid_t supervisor, UniqueFd socket) {
    CloseOtherDescriptors({socket.get(), holdings_.estate.get(), holdings_.connection.get()});
    // Whoever runs it in the foreground takes the supervisor for the whole.
    if (plan_.process.foreground) prctl(PR_SET_PDEATHSIG, SIGKILL);
    // Settings may name files from there. Inside the mount, that would wait for this very process.
    if (!first && !IsAtOrUnder(directory_, plan_.directory))
      std::ignore = chdir(directory_.c_str());

    rpc::Stream line(std::move(socket));
    std::unique_ptr<Estate> estate;
    std::optional<client::Legacy> legacy;
    std::optional<Heritage> heritage;
    const auto start = [&](StateDirectory& state) -> Result<std::unique_ptr<Service>> {
      estate = PCACHE_TRY(Estate::Open(holdings_.estate.get()));
      legacy.emplace(*estate);
      return start_(state, heritage.emplace(Heritage{*estate, *legacy, holdings_.connection.get(),
                                                     supervisor, !first}));
    };
    const auto started = [&](Service& service) -> Status {
      holdings_.connection.Reset();
      if (!plan_.process.foreground) PCACHE_TRY(LeaveCaller(plan_.process));
      return Say(line, Word::kReady, service.door()->connection());
    };
    const auto running = [&](Service& service) {
      if (!IsReady(line.socket(), POLLIN) || Hear(line) != Word::kAbdicate) return;
      service.door()->Abdicate();
      LogInfo("leaving the mount to a newer daemon");
      _exit(0);
    };
    return Serve(plan_.process, start,
                 {.announces = first, .started = started, .running = running, .stopping = [&] {
                    std::ignore = Say(line, Word::kStopping);
                  }});
  }

  // Deals with whatever happens within `wait`. The connection is not watched: every request on it
  // would wake this process.
  void Attend(Duration wait) {
    if (deposit_ && !stopping_) {
      TendDeposit();
      wait = stopping_ ? Duration() : std::min(wait, kDepositInterval);
    }
    std::array watched = {pollfd{.fd = signals_.get(), .events = POLLIN},
                          pollfd{.fd = line_ ? line_->socket() : -1, .events = POLLIN},
                          pollfd{.fd = listener_.get(), .events = POLLIN}};
    const bool heard = line_ && line_->has_input();
    poll(watched.data(), watched.size(), heard ? 0 : static_cast<int>(wait / 1ms) + 1);
    if (watched[0].revents != 0) HearSignals();
    if (heard || watched[1].revents != 0) HearDaemon();
    if (watched[2].revents != 0 && listener_) HearSuccessor();
  }

  // Pods use a mount for volumes, so when it is told to stop it goes only once the driver has it.
  void TendDeposit() {
    deposit_->Renew(holdings_);
    if (!leave_by_) return;
    if (deposit_->MayLeave()) {
      Depose();
      handed_over_ = true;
      LetGo();
    } else if (Now() > *leave_by_) {
      Stop();
    }
  }

  void HearSignals() {
    for (signalfd_siginfo signal{}; read(signals_.get(), &signal, sizeof(signal)) > 0;) {
      if (signal.ssi_signo == SIGCHLD) continue;
      if (deposit_ && !leave_by_) {
        leave_by_ = Now() + csi::kLongestFarewell;
      } else {
        Stop();
      }
    }
    int status = 0;
    for (pid_t child = 0; (child = waitpid(-1, &status, WNOHANG)) > 0;) {
      if (child == daemon_) exit_status_ = status;
      if (WIFSIGNALED(status))
        LogError("the daemon (pid {}) died of signal {}", child, WTERMSIG(status));
    }
  }

  void HearDaemon() {
    const Result<Word> word = Hear(*line_);
    if (!word) {
      line_.reset();
    } else if (*word == Word::kReady) {
      ready_ = true;
      if (UniqueFd connection = line_->TakeDescriptor())
        holdings_.connection = std::move(connection);
    } else {
      LetGo();
    }
  }

  void HearSuccessor() {
    UniqueFd socket(accept4(listener_.get(), nullptr, nullptr, SOCK_CLOEXEC | SOCK_NONBLOCK));
    if (!socket) return;
    auto handing = std::make_unique<HandOver>(std::move(socket));
    if (!handing->Admit(plan_, daemon_)) return;
    Depose();
    if (stopping_ || !handing->Give(holdings_)) return;
    handed_over_ = true;
    LetGo();
  }

  // One that is still starting, or does not go when asked, is as well off killed.
  void Depose() {
    if (line_ && ready_ && Say(*line_, Word::kAbdicate)) {
      while (line_ && IsReady(line_->socket(), POLLIN, kAbdicationTime)) HearDaemon();
    }
    if (line_) Signal(SIGKILL);
    while (line_) HearDaemon();
  }

  void Listen() {
    if (plan_.for_volumes) deposit_.emplace(connect::KeeperSocketPath(plan_.process.state));
    Result<UniqueFd> listener = rpc::ListenUnix(connect::SupervisorSocketPath(plan_.process.state));
    if (!listener)
      Warn("warning: this mount cannot be upgraded in place: {}", listener.error().message);
    if (listener) listener_ = *std::move(listener);
  }

  void Stop() {
    stopping_ = true;
    Signal(SIGTERM);
  }

  // Until it is reaped, the number is nobody else's.
  void Signal(int number) const {
    if (daemon_ > 0 && !exit_status_) kill(daemon_, number);
  }

  // Without this, callers of a mount that has ended would wait for a daemon.
  void LetGo() {
    stopping_ = true;
    if (deposit_ && !handed_over_) deposit_->Cancel();
    deposit_.reset();
    holdings_.connection.Reset();
    if (listener_) unlink(connect::SupervisorSocketPath(plan_.process.state).c_str());
    listener_.Reset();
  }

  Status AwaitExit() {
    LetGo();
    if (int status = 0; !exit_status_ && waitpid(daemon_, &status, 0) == daemon_)
      exit_status_ = status;
    return OutcomeOfChild(plan_.process, exit_status_.value_or(0));
  }

  static std::string WorkingDirectory() {
    std::error_code ignored;
    return std::filesystem::current_path(ignored);
  }

  const MountPlan& plan_;
  const StartMount& start_;
  const std::string directory_ = WorkingDirectory();
  Holdings holdings_;
  UniqueFd signals_;
  UniqueFd listener_;
  bool stopping_ = false;
  bool handed_over_ = false;
  std::optional<csi::Deposit> deposit_;
  std::optional<Instant> leave_by_;

  // Of the latest daemon.
  pid_t daemon_ = 0;
  std::unique_ptr<rpc::Stream> line_;  // Null once it has gone.
  bool ready_ = false;
  std::optional<int> exit_status_;
};

}  // namespace

Status RunSupervised(const MountPlan& plan, Succession succession, const StartMount& start) {
  return Launch(plan.process, [&](const std::function<Status()>& started) {
    return Supervisor(plan, start).Run(succession, started);
  });
}

}  // namespace pcache::cli
