#include "fuse/wire/mount_point.h"

#include <fcntl.h>
#include <spawn.h>
#include <sys/mount.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>
#include <sys/wait.h>

#include <array>
#include <cerrno>
#include <cstring>
#include <vector>

#include "base/bytes.h"
#include "base/text.h"

namespace pcache::fuse {
namespace {

constexpr const char* kFusermount = "fusermount3";
// Where fusermount3 finds the socket on which it hands back the connection.
constexpr int kFusermountSocket = 3;

std::string ReadToEnd(int fd) {
  std::string text;
  std::array<char, 512> chunk{};
  while (true) {
    const ssize_t count = TEMP_FAILURE_RETRY(read(fd, chunk.data(), chunk.size()));
    if (count <= 0) return text;
    text.append(chunk.data(), count);
  }
}

// On failure the message is what the program printed.
Status RunFusermount(std::vector<std::string> arguments, int socket) {
  arguments.insert(arguments.begin(), kFusermount);
  std::vector<char*> argv;
  argv.reserve(arguments.size() + 1);
  for (std::string& argument : arguments) argv.push_back(argument.data());
  argv.push_back(nullptr);
  // Nothing else: ours may hold credentials, and a locale would change the messages.
  std::string variable = fmt::format("_FUSE_COMMFD={}", kFusermountSocket);
  const std::array<char*, 2> environment{variable.data(), nullptr};

  std::array<int, 2> ends{};
  if (pipe2(ends.data(), O_CLOEXEC) != 0) return FailErrno(errno, "make a pipe");
  const UniqueFd output(ends[0]);
  UniqueFd child_output(ends[1]);
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_adddup2(&actions, child_output.get(), STDERR_FILENO);
  if (socket >= 0) posix_spawn_file_actions_adddup2(&actions, socket, kFusermountSocket);
  pid_t child = 0;
  const int error =
      posix_spawnp(&child, kFusermount, &actions, nullptr, argv.data(), environment.data());
  posix_spawn_file_actions_destroy(&actions);
  if (error == ENOENT) {
    return Fail(Code::kUnsupported, "{} is not on PATH; install the fuse3 package", kFusermount);
  }
  if (error != 0) return FailErrno(error, fmt::format("run {}", kFusermount));

  child_output.Reset();
  const std::string printed = ReadToEnd(output.get());
  int status = 0;
  if (TEMP_FAILURE_RETRY(waitpid(child, &status, 0)) < 0) {
    return FailErrno(errno, fmt::format("wait for {}", kFusermount));
  }
  if (status == 0) return {};
  const bool busy = Trim(printed).ends_with("resource busy");
  return Fail(busy ? Code::kWouldBlock : Code::kDenied, "{}", Printable(Trim(printed)));
}

Result<UniqueFd> ReceiveConnection(int socket) {
  char byte = 0;
  iovec data{.iov_base = &byte, .iov_len = 1};
  alignas(cmsghdr) std::array<char, CMSG_SPACE(sizeof(int))> control{};
  msghdr message{.msg_iov = &data,
                 .msg_iovlen = 1,
                 .msg_control = control.data(),
                 .msg_controllen = control.size()};
  const bool received = recvmsg(socket, &message, MSG_CMSG_CLOEXEC | MSG_DONTWAIT) > 0;
  const cmsghdr* header = received ? CMSG_FIRSTHDR(&message) : nullptr;
  if (header == nullptr || header->cmsg_type != SCM_RIGHTS) {
    return Fail(Code::kIo, "{} handed back no connection", kFusermount);
  }
  int fd = -1;
  std::memcpy(&fd, CMSG_DATA(header), sizeof(fd));
  return UniqueFd(fd);
}

// A comma in the name must not start another option.
std::string EscapeMountOption(std::string_view value) {
  std::string escaped;
  for (const char c : value) {
    if (c == ',' || c == '\\') escaped += '\\';
    escaped += c;
  }
  return escaped;
}

Result<UniqueFd> AttachAsUser(const MountPoint& point, std::string_view common_options) {
  std::array<int, 2> ends{};
  if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()) != 0) {
    return FailErrno(errno, "make a socket pair");
  }
  const UniqueFd ours(ends[0]);
  const UniqueFd theirs(ends[1]);
  const std::string options =
      fmt::format("{},{},nosuid,nodev,noatime,subtype=pcache,fsname={}", common_options,
                  point.read_only ? "ro" : "rw", EscapeMountOption(point.device_name));
  PCACHE_TRY(RunFusermount({"-o", options, "--", point.directory}, theirs.get()));
  return ReceiveConnection(ours.get());
}

Result<UniqueFd> AttachAsRoot(const MountPoint& point, std::string_view common_options) {
  UniqueFd device(open("/dev/fuse", O_RDWR | O_CLOEXEC));
  if (!device) {
    return Fail(Code::kUnsupported,
                "{}; load the fuse module, or give this container --device /dev/fuse",
                FailErrno(errno, "open /dev/fuse").error().message);
  }
  const std::string options =
      fmt::format("{},fd={},rootmode={:o},user_id={},group_id={}", common_options, device.get(),
                  S_IFDIR, getuid(), getgid());
  const uint64_t flags = MS_NOSUID | MS_NODEV | MS_NOATIME | (point.read_only ? MS_RDONLY : 0);
  if (mount(point.device_name.c_str(), point.directory.c_str(), "fuse.pcache", flags,
            options.c_str()) == 0) {
    return device;
  }
  if (errno == EPERM) {
    return Fail(Code::kDenied, "not permitted; give this container --cap-add SYS_ADMIN");
  }
  return FailErrno(errno, "the kernel refused");
}

}  // namespace

Result<UniqueFd> Attach(const MountPoint& point) {
  const std::string_view options =
      point.allow_other ? "default_permissions,allow_other" : "default_permissions";
  Result<UniqueFd> device =
      geteuid() == 0 ? AttachAsRoot(point, options) : AttachAsUser(point, options);
  if (!device) return Wrap(device.error(), fmt::format("mount {}", point.directory));
  return device;
}

Status Detach(const std::string& directory, bool lazy) {
  const std::string attempt = fmt::format("unmount {}", directory);
  if (geteuid() != 0) {
    const Status done = RunFusermount({lazy ? "-uz" : "-u", "--", directory}, -1);
    return done ? done : Wrap(done.error(), attempt);
  }
  if (umount2(directory.c_str(), UMOUNT_NOFOLLOW | (lazy ? MNT_DETACH : 0)) == 0) return {};
  if (errno == EBUSY) return Fail(Code::kWouldBlock, "{}: it is in use", attempt);
  return FailErrno(errno, attempt);
}

std::optional<dev_t> DeviceNumberAt(const std::string& directory) {
  struct statx status{};
  if (statx(AT_FDCWD, directory.c_str(), AT_STATX_DONT_SYNC, 0, &status) != 0) return std::nullopt;
  return makedev(status.stx_dev_major, status.stx_dev_minor);
}

Status SetKernelReadAhead(dev_t device, uint64_t bytes) {
  const std::string path =
      fmt::format("/sys/class/bdi/{}:{}/read_ahead_kb", major(device), minor(device));
  const std::string value = std::to_string(bytes / kKiB);
  const UniqueFd file(open(path.c_str(), O_WRONLY | O_CLOEXEC));
  if (!file || write(file.get(), value.data(), value.size()) < 0) return FailErrno(errno, path);
  return {};
}

}  // namespace pcache::fuse
