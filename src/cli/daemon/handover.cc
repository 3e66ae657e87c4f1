#include "cli/daemon/handover.h"

#include <sys/stat.h>
#include <unistd.h>

#include "base/cancel.h"
#include "base/estate.h"
#include "connect/state_layout.h"
#include "proto/estate.pb.h"
#include "rpc/unix_socket.h"

namespace pcache::cli {
namespace {

constexpr Duration kTakeOverRequestTime = 2s;

pb::TakeOverRequest DescribeOurselves(const MountPlan& plan) {
  pb::TakeOverRequest self;
  self.set_estate_version(Estate::kVersion);
  if (struct stat file{}; stat("/proc/self/exe", &file) == 0) {
    self.set_binary(fmt::format("{}:{}", file.st_dev, file.st_ino));
  }
  const auto term = [&](bool given, std::string_view flag) {
    self.add_terms(fmt::format("{} {}", given ? "with" : "without", flag));
  };
  self.add_terms("at " + plan.directory);
  self.add_terms("of " + (plan.cluster ? plan.cluster->root() : plan.node.link().url()));
  term(plan.read_only || plan.node.link().read_only(), "--read-only");
  term(plan.allow_other, "--allow-other");
  term(!plan.passthrough, "--no-passthrough");
  term(plan.node.verify_always(), "--verify always");
  term(plan.for_volumes, "--for-volumes");
  return self;
}

Status CheckSuccessor(const MountPlan& plan, pid_t daemon, const pb::TakeOverRequest& theirs) {
  const pb::TakeOverRequest ours = DescribeOurselves(plan);
  if (theirs.binary() == ours.binary()) {
    return Fail(Code::kExists,
                "a PCache (pid {0}) is already mounted at {1} by this same binary; run 'pcache "
                "umount {1}' first",
                daemon, plan.directory);
  }
  if (theirs.estate_version() < ours.estate_version()) {
    return Fail(Code::kUnsupported, "{} is mounted by a later version; unmount it first",
                plan.directory);
  }
  for (int i = 0; i < std::min(ours.terms_size(), theirs.terms_size()); ++i) {
    if (ours.terms(i) == theirs.terms(i)) continue;
    return Fail(Code::kInvalid,
                "{} is a mount {}, and an upgrade cannot make it one {}; unmount it first",
                plan.directory, ours.terms(i), theirs.terms(i));
  }
  return {};
}

}  // namespace

Result<std::unique_ptr<TakeOver>> TakeOver::Begin(const MountPlan& plan, Holdings& holdings) {
  Result<UniqueFd> socket = rpc::ConnectUnix(connect::SupervisorSocketPath(plan.process.state));
  if (!socket) {
    return Fail(Code::kExists,
                "a PCache is already mounted at {0}, and has no supervisor to upgrade it; run "
                "'pcache umount {0}' first",
                plan.directory);
  }
  std::unique_ptr<TakeOver> taking(new TakeOver(*std::move(socket)));
  const pb::TakeOverRequest request = DescribeOurselves(plan);
  PCACHE_TRY(taking->peer_.Send({}, &request));
  for (UniqueFd* fd : {&holdings.estate, &holdings.connection}) {
    PCACHE_TRY(rpc::ErrorIn(PCACHE_TRY(taking->peer_.ReceiveHead()).header));
    *fd = taking->peer_.stream().TakeDescriptor();
    if (!*fd) return Fail(Code::kIo, "the mount's supervisor handed over no descriptor");
    // One at a time, so that neither can be taken for the other.
    PCACHE_TRY(taking->peer_.Send({}));
  }
  return taking;
}

void TakeOver::Confirm() {
  // If it has died, there is nobody to tell.
  if (peer_.Send({})) std::ignore = peer_.ReceiveHead();
}

bool HandOver::Admit(const MountPlan& plan, pid_t daemon) {
  const CancelScope impatience([end = Now() + kTakeOverRequestTime] { return Now() > end; });
  const Result<uid_t> user = rpc::PeerUser(peer_.stream().socket());
  const Result<rpc::FrameHead> head = peer_.ReceiveHead();
  pb::TakeOverRequest request;
  if (!user || !head || !head->ParseInto(request)) return false;
  const Status admitted =
      *user == geteuid() ? CheckSuccessor(plan, daemon, request)
                         : Fail(Code::kDenied, "only its own user can upgrade {}", plan.directory);
  if (!admitted)
    std::ignore = peer_.Send(rpc::HeaderOfError(admitted.error(), pb::FrameHeader::REPLY));
  return admitted.has_value();
}

bool HandOver::Give(const Holdings& holdings) {
  for (const UniqueFd* fd : {&holdings.estate, &holdings.connection}) {
    if (!peer_.Send({}, nullptr, {}, fd->get()) || !peer_.ReceiveHead()) return false;
  }
  return peer_.ReceiveHead().has_value();
}

}  // namespace pcache::cli
