#include "cli/session.h"

#include <atomic>
#include <csignal>
#include <filesystem>

#include "base/slash_path.h"
#include "base/text.h"
#include "cli/daemon/state_directory.h"
#include "rpc/socket.h"

namespace pcache::cli {
namespace {

constexpr std::string_view kScheme = "pcache://";
constexpr Duration kGreetingTimeout = 15s;

std::atomic<bool> interrupt_received = false;

void CatchInterrupts() {
  struct sigaction action{};
  action.sa_handler = [](int) { interrupt_received = true; };
  action.sa_flags = static_cast<int>(SA_RESETHAND);  // A second one kills.
  sigaction(SIGINT, &action, nullptr);
  sigaction(SIGTERM, &action, nullptr);
}

Result<MountEntry> NamedCluster(const MountTable& table, const Arguments& arguments) {
  const std::string name = arguments.Text("cluster");
  const MountEntry& mount = table.Holding(PCACHE_TRY(table.Resolve(name)));
  if (mount.is_pcache() && !name.starts_with(kScheme)) return mount;
  return arguments.Refuse("cluster", name.contains(':')
                                         ? "cluster addresses are not supported by this version; "
                                           "give the directory of a mount"
                                         : "no PCache is mounted there");
}

Result<MountEntry> OnlyPCache(const MountTable& table) {
  std::vector<MountEntry> mounts = table.PCaches();
  if (mounts.size() > 1) {
    std::erase_if(mounts, [](const MountEntry& mount) { return !DaemonOf(mount.state); });
  }
  if (mounts.size() == 1) return mounts.front();
  if (mounts.empty()) {
    return Fail(Code::kNotFound, "no PCache is running; start one with 'pcache mount SOURCE DIR'");
  }
  std::string directories;
  for (const MountEntry& mount : mounts) directories += " " + mount.directory;
  return Fail(Code::kInvalid, "several PCaches are running; choose one with --cluster:{}",
              directories);
}

std::unexpected<Error> NotInsideMount(std::string_view operand) {
  return Fail(Code::kNotFound,
              "{} is not inside a PCache mount; give a path under one, or pcache:///PATH", operand);
}

Result<MountEntry> FindPCache(const MountTable& table, const Arguments& arguments,
                              std::span<const std::string> operands) {
  bool all_local = !operands.empty();
  for (const std::string& operand : operands) {
    if (operand.starts_with(kScheme)) {
      all_local = false;
      continue;
    }
    const MountEntry& mount = table.Holding(PCACHE_TRY(table.Resolve(operand)));
    if (mount.is_pcache()) return mount;
  }
  if (all_local) return NotInsideMount(operands.front());
  if (arguments.Has("cluster")) return NamedCluster(table, arguments);
  const MountEntry& here = table.Holding(table.Resolve(".").value_or("/"));
  return here.is_pcache() ? here : OnlyPCache(table);
}

std::unexpected<Error> Unreachable(const MountEntry& mount, const Error& cause) {
  if (cause.code == Code::kDenied) {
    return Fail(cause.code, "{} belongs to another user; run this as that user or as root ({})",
                mount.directory, cause.message);
  }
  if (const auto pid = DaemonOf(mount.state)) {
    return Fail(Code::kUnavailable, "the daemon of {} (pid {}) does not answer: {}; see {}",
                mount.directory, *pid, cause.message, LogPath(mount.state));
  }
  return Fail(Code::kUnavailable,
              "the daemon of {} is not running (see {}); 'pcache mount' starts it again",
              mount.directory, LogPath(mount.state));
}

}  // namespace

Session::Session(MountTable table, MountEntry mount)
    : table_(std::move(table)),
      mount_(std::move(mount)),
      interrupts_([] { return interrupt_received.load(); }) {}

Result<std::unique_ptr<Session>> Session::Open(const Arguments& arguments,
                                               std::span<const std::string> operands) {
  MountTable table = PCACHE_TRY(MountTable::Read());
  MountEntry mount = PCACHE_TRY(FindPCache(table, arguments, operands));
  return Open(std::move(table), std::move(mount));
}

Result<std::unique_ptr<Session>> Session::Open(MountTable table, MountEntry mount) {
  std::unique_ptr<Session> session(new Session(std::move(table), std::move(mount)));
  const CancelScope impatience([deadline = Now() + kGreetingTimeout] { return Now() > deadline; });
  auto channel = rpc::Connect(SocketPath(session->mount_.state));
  if (!channel) return Unreachable(session->mount_, channel.error());
  session->channel_ = *std::move(channel);
  auto client = client::Connect(*session->channel_, *session->channel_, {});
  if (!client) return Unreachable(session->mount_, client.error());
  session->client_ = *std::move(client);
  CatchInterrupts();
  return session;
}

Result<std::optional<std::string>> Session::Locate(std::string_view operand, bool follow) const {
  if (operand.starts_with(kScheme)) {
    const std::string_view path = operand.substr(kScheme.size());
    if (!path.starts_with('/')) {
      return Fail(Code::kInvalid,
                  "cluster addresses are not supported by this version; write pcache:///PATH");
    }
    std::string normal = std::filesystem::path(path).lexically_normal();
    if (normal.size() > 1 && normal.ends_with('/')) normal.pop_back();
    return normal;
  }
  const std::string local = PCACHE_TRY(table_.Resolve(operand, follow));
  const MountEntry& holder = table_.Holding(local);
  if (holder.state != mount_.state) return std::nullopt;
  return ChildPath(holder.root, PathBelow(local, holder.directory));
}

Result<std::string> Session::PathOf(std::string_view operand, bool follow) const {
  std::optional<std::string> path = PCACHE_TRY(Locate(operand, follow));
  if (path) return *std::move(path);
  return Fail(Code::kNotFound, "not inside the PCache at {}", mount_.directory);
}

std::vector<std::string> Session::OrHere(const std::vector<std::string>& operands) const {
  if (!operands.empty()) return operands;
  return {PathOf(".") ? "." : "pcache:///"};
}

std::string Session::Display(std::string_view path) const { return DisplayPath(mount_, path); }

std::string DisplayPath(const MountEntry& mount, std::string_view path) {
  const std::string absolute = path.starts_with('/') ? std::string(path) : ChildPath("/", path);
  if (!IsAtOrUnder(absolute, mount.root)) return fmt::format("{}{}", kScheme, absolute);
  return ChildPath(mount.directory, PathBelow(absolute, mount.root));
}

}  // namespace pcache::cli
