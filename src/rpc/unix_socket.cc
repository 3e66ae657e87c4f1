#include "rpc/unix_socket.h"

#include <fcntl.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>

#include <cerrno>
#include <filesystem>

#include "base/cancel.h"

namespace pcache::rpc {
namespace {

struct UnixAddress {
  sockaddr_un name{.sun_family = AF_UNIX};
  UniqueFd directory;  // Held open while `name` leads through it.

  [[nodiscard]] const sockaddr* get() const { return reinterpret_cast<const sockaddr*>(&name); }
};

// An address has room for 107 bytes, so a longer path goes through a descriptor of its directory.
Result<UnixAddress> AddressOf(const std::string& path) {
  if (path.empty() || path.contains('\0')) return Fail(Code::kInvalid, "not a socket path");
  UnixAddress address;
  std::string name = path;
  if (name.size() >= sizeof(address.name.sun_path)) {
    const std::filesystem::path whole = std::filesystem::path(".") / path;
    address.directory.Reset(open(whole.parent_path().c_str(), O_PATH | O_DIRECTORY | O_CLOEXEC));
    if (!address.directory) return FailErrno(errno, "open its directory");
    name = fmt::format("/proc/self/fd/{}/{}", address.directory.get(), whole.filename().native());
    if (name.size() >= sizeof(address.name.sun_path)) return FailErrno(ENAMETOOLONG, "name it");
  }
  name.copy(address.name.sun_path, name.size());
  return address;
}

Result<UniqueFd> NewSocket() {
  UniqueFd fd(socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0));
  if (!fd) return FailErrno(errno, "create a socket");
  return fd;
}

Result<UniqueFd> DialUnix(const std::string& path, Duration limit) {
  const UnixAddress address = PCACHE_TRY(AddressOf(path));
  UniqueFd fd = PCACHE_TRY(NewSocket());
  const Instant began = Now();
  while (connect(fd.get(), address.get(), sizeof(address.name)) != 0) {
    if (errno != EAGAIN) return FailErrno(errno, "connect");
    if (Now() - began > limit) return Fail(Code::kUnreachable, "it accepts no connections");
    PCACHE_TRY(SleepFor(5ms));  // The backlog is full, and poll cannot wait for room in it.
  }
  return fd;
}

Status RemoveIfDead(const std::string& path) {
  struct stat found{};
  if (lstat(path.c_str(), &found) != 0) return {};
  if (!S_ISSOCK(found.st_mode)) return Fail(Code::kExists, "it is not a socket; move it away");
  const Result<UniqueFd> probe = DialUnix(path, Duration::max());
  if (probe) return Fail(Code::kExists, "another process is listening there");
  if (!Is(probe, Code::kUnavailable)) return std::unexpected(probe.error());
  if (unlink(path.c_str()) != 0) return FailErrno(errno, "remove the dead socket");
  return {};
}

}  // namespace

Result<UniqueFd> ConnectUnix(const std::string& path, Duration limit) {
  Result<UniqueFd> fd = DialUnix(path, limit);
  if (Is(fd, Code::kNotFound) || Is(fd, Code::kUnavailable)) fd.error().code = Code::kUnreachable;
  return fd;
}

Result<UniqueFd> ListenUnix(const std::string& path) {
  const UnixAddress address = PCACHE_TRY(AddressOf(path));
  PCACHE_TRY(RemoveIfDead(path));
  UniqueFd fd = PCACHE_TRY(NewSocket());
  if (bind(fd.get(), address.get(), sizeof(address.name)) != 0) return FailErrno(errno, "bind");
  if (chmod(path.c_str(), 0600) != 0) return FailErrno(errno, "set its mode");
  if (listen(fd.get(), SOMAXCONN) != 0) return FailErrno(errno, "listen");
  return fd;
}

Result<uid_t> PeerUser(int socket) {
  ucred peer{};
  socklen_t size = sizeof(peer);
  if (getsockopt(socket, SOL_SOCKET, SO_PEERCRED, &peer, &size) != 0) {
    return FailErrno(errno, "identify the peer");
  }
  return peer.uid;
}

}  // namespace pcache::rpc
