#include "cli/daemon/process.h"

#include <fcntl.h>
#include <malloc.h>
#include <sys/resource.h>
#include <sys/wait.h>

#include <algorithm>
#include <array>
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <functional>
#include <thread>

#include "base/cancel.h"
#include "cli/output.h"
#include "connect/state_layout.h"

namespace pcache::cli {
namespace {

// Whatever hangs, the daemon is gone this long after it began to stop. That is no worse than
// SIGKILL, which loses nothing that was closed.
constexpr Duration kExitDeadline = 20s;
constexpr Duration kTrimInterval = 10s;

bool AwaitStopSignal(Duration wait) {
  static const sigset_t kSignals = StopSignals();
  const timespec timeout{.tv_sec = 0, .tv_nsec = wait.count()};
  return sigtimedwait(&kSignals, nullptr, &timeout) > 0;
}

void PrepareProcess() {
  // Blocked in every thread, so that only the main one takes them, when it is ready to.
  const sigset_t signals = StopSignals();
  pthread_sigmask(SIG_BLOCK, &signals, nullptr);
  std::ignore = std::signal(SIGPIPE, SIG_IGN);
  std::ignore = std::signal(SIGXFSZ, SIG_IGN);

  if (rlimit files{}; getrlimit(RLIMIT_NOFILE, &files) == 0) {
    files.rlim_cur = files.rlim_max;
    setrlimit(RLIMIT_NOFILE, &files);
  }
  // glibc would make eight arenas for each core, and each keeps what its threads once used.
  // NOLINTNEXTLINE(concurrency-mt-unsafe): there are no threads yet.
  mallopt(M_ARENA_MAX, 4);
}

void ExitAfter(Duration deadline) {
  std::thread([deadline] {
    std::this_thread::sleep_for(deadline);
    LogError("could not stop in time; exiting. Unfinished work resumes at the next start");
    _exit(1);
  }).detach();
}

[[noreturn]] void BecomeDaemon(const ProcessPlan& plan, const ProcessBody& body, UniqueFd parent) {
  setsid();
  // Descriptors that the caller left open could keep other mounts busy and its pipes unfinished.
  CloseOtherDescriptors({parent.get()});
  ExitWith(body([&]() -> Status {
    PCACHE_TRY(LeaveCaller(plan));
    if (write(parent.get(), "!", 1) != 1) return Fail(Code::kInterrupted, "mount was interrupted");
    parent.Reset();
    return {};
  }));
}

// With one of them closed, some other file would take its number and receive our messages.
void OpenStandardStreams() {
  UniqueFd filler(open("/dev/null", O_RDWR));
  while (filler && filler.get() <= STDERR_FILENO) {
    std::ignore = filler.Release();
    filler.Reset(open("/dev/null", O_RDWR));
  }
}

}  // namespace

sigset_t StopSignals() {
  sigset_t signals;
  sigemptyset(&signals);
  for (const int number : {SIGTERM, SIGINT, SIGHUP}) {
    // A signal that we were started to ignore, as by nohup, stays ignored.
    struct sigaction inherited{};
    sigaction(number, nullptr, &inherited);
    if (number != SIGHUP || inherited.sa_handler != SIG_IGN) sigaddset(&signals, number);
  }
  return signals;
}

Status Serve(const ProcessPlan& plan, const StartService& start, const Attendance& attendance) {
  PrepareProcess();
  const auto state = PCACHE_TRY(StateDirectory::Lock(plan.state, plan.kind));
  SetLogLevel(plan.log_level);
  if (!plan.foreground) LogToFile(connect::LogPath(plan.state));

  bool signalled = false;
  std::unique_ptr<Service> daemon;
  {
    const CancelScope stoppable([&] { return signalled = signalled || AwaitStopSignal({}); });
    auto running = start(*state);
    // Being stopped while it waits for its cluster is no failure of a server.
    if (!running && signalled && plan.kind == connect::StateKind::kServer) return {};
    daemon = PCACHE_TRY(std::move(running));
  }
  Status announced = attendance.announces ? daemon->Announce() : Status();
  std::ignore = std::fflush(stdout);
  if (announced) announced = attendance.started(*daemon);

  for (Instant trimmed = Now(); announced && !signalled && !daemon->Finished();) {
    signalled = AwaitStopSignal(kCancelPollInterval);
    if (attendance.running && !signalled) attendance.running(*daemon);
    if (Now() - trimmed < kTrimInterval) continue;
    malloc_trim(0);
    trimmed = Now();
  }
  LogInfo("stopping{}", signalled ? " on a signal" : "");
  if (attendance.stopping) attendance.stopping();
  ExitAfter(kExitDeadline);
  daemon->WindDown();
  daemon.reset();
  LogInfo("stopped");
  return announced;
}

Status LeaveCaller(const ProcessPlan& plan) {
  const UniqueFd null(open("/dev/null", O_RDWR | O_CLOEXEC));
  // What the runtime prints on a crash belongs in the log.
  const UniqueFd log(
      open(connect::LogPath(plan.state).c_str(), O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0600));
  if (!null || dup2(null.get(), STDIN_FILENO) < 0 || dup2(null.get(), STDOUT_FILENO) < 0 ||
      dup2((log ? log : null).get(), STDERR_FILENO) < 0 || chdir("/") != 0) {
    return FailErrno(errno, "cannot go into the background");
  }
  return {};
}

void ExitWith(const Status& outcome) {
  std::ignore = std::fflush(nullptr);
  if (outcome) _exit(0);
  if (!outcome.error().message.empty()) WarnLine(outcome.error().message);
  _exit(outcome.error().code == Code::kInvalid ? 2 : 1);
}

Status OutcomeOfChild(const ProcessPlan& plan, int wait_status) {
  if (WIFSIGNALED(wait_status)) {
    return Fail(Code::kInternal, "the daemon died of signal {}; see {}", WTERMSIG(wait_status),
                connect::LogPath(plan.state));
  }
  if (WEXITSTATUS(wait_status) == 0) return {};
  // The child has said why.
  return Fail(WEXITSTATUS(wait_status) == 2 ? Code::kInvalid : Code::kIo, "");
}

void CloseOtherDescriptors(std::vector<int> kept) {
  std::ranges::sort(kept);
  int first = STDERR_FILENO + 1;
  for (const int fd : kept) {
    if (fd > first) close_range(first, fd - 1, 0);
    first = std::max(first, fd + 1);
  }
  close_range(first, ~0U, 0);
}

Status Launch(const ProcessPlan& plan, const ProcessBody& body) {
  OpenStandardStreams();
  if (plan.foreground) return body([] { return Status(); });

  std::array<int, 2> ends{};
  if (pipe2(ends.data(), O_CLOEXEC) != 0) return FailErrno(errno, "cannot start the daemon");
  UniqueFd from_child(ends[0]);
  UniqueFd to_parent(ends[1]);
  std::ignore = std::fflush(nullptr);
  const pid_t child = fork();
  if (child < 0) return FailErrno(errno, "cannot start the daemon");
  if (child == 0) {
    from_child.Reset();
    BecomeDaemon(plan, body, std::move(to_parent));
  }

  to_parent.Reset();
  if (char mounted = 0; read(from_child.get(), &mounted, 1) == 1) return {};
  int status = 0;
  waitpid(child, &status, 0);
  PCACHE_TRY(OutcomeOfChild(plan, status));
  return Reported();
}

Status RunDaemon(const ProcessPlan& plan, const StartService& start) {
  return Launch(plan, [&](const std::function<Status()>& started) {
    return Serve(plan, start, {.started = [&](Service&) { return started(); }});
  });
}

}  // namespace pcache::cli
