#pragma once

#include <list>
#include <memory>
#include <mutex>
#include <optional>
#include <string>

#include "base/periodic.h"
#include "base/unique_fd.h"
#include "rpc/stream.h"

namespace pcache::csi {

// A container that restarts takes a mount's supervisor with it, and the kernel ends a mount whose
// connection nobody holds. So the driver keeps a copy for the next supervisor. Neither goes, when
// it is told to stop, while it is the only holder. docs/formats/estate.md has the protocol.

// How long either waits for the other before it stops all the same.
inline constexpr Duration kLongestFarewell = 90s;

struct Holdings {
  UniqueFd estate;
  UniqueFd connection;
};

// The driver's end. Thread-safe.
class Keeper {
 public:
  // `find_socket` is asked until it has an answer, since the mount may start later.
  explicit Keeper(std::function<std::string()> find_socket);

  // Refuses from now on to be left alone with the mount. Returns once it is not.
  void Retire();
  // Whether it has a mount that no supervisor is serving.
  [[nodiscard]] bool is_alone();

 private:
  struct Caller {
    explicit Caller(UniqueFd socket);

    rpc::Stream line;
    bool holds = false;
  };

  void Attend();
  // These need the mutex.
  [[nodiscard]] Status Hear(Caller& caller);
  [[nodiscard]] bool IsAlone() const;

  const std::function<std::string()> find_socket_;
  UniqueFd listener_;
  std::mutex mutex_;  // Guards what follows, which only the thread changes, but for `retiring_`.
  std::list<Caller> callers_;
  Holdings holdings_;
  Instant last_served_;
  bool retiring_ = false;
  Periodic thread_;
};

// A supervisor's end. It starts no thread, and waits for at most a few seconds.
class Deposit {
 public:
  explicit Deposit(std::string socket) : socket_(std::move(socket)) {}

  // Gives copies to the driver, unless it has them or is not there.
  void Renew(const Holdings& holdings);
  // Whether the driver has them, and will stay until the next supervisor comes.
  [[nodiscard]] bool MayLeave();
  // The mount has ended.
  void Cancel();

 private:
  const std::string socket_;
  std::unique_ptr<rpc::Stream> line_;
};

// What the last supervisor left. Blank if there is nothing, or if a supervisor is running.
[[nodiscard]] Holdings Reclaim(const std::string& socket);

}  // namespace pcache::csi
