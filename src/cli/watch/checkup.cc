#include "cli/watch/checkup.h"

#include <sys/xattr.h>

#include <atomic>
#include <cerrno>
#include <future>
#include <mutex>
#include <thread>

#include "cli/cluster_report.h"
#include "cli/units.h"
#include "cluster/fan_out.h"
#include "cluster/link_channel.h"
#include "connect/addresses.h"
#include "rpc/care_methods.h"
#include "rpc/cluster_methods.h"
#include "rpc/daemon_methods.h"
#include "rpc/master_methods.h"
#include "rpc/tracer.h"

namespace pcache::cli {
namespace {

constexpr size_t kServersProbedAtOnce = 32;
constexpr Duration kProbeCallPatience = 40s;

template <typename T>
Status OutcomeOf(const Result<T>& result) {
  return result ? Status() : std::unexpected(result.error());
}

// A call into a hung mount cannot be cancelled, so a thread of its own makes it. The kernel caches
// no attribute, and the daemon refuses this one without asking anyone.
Status AskThroughKernel(const std::string& directory) {
  std::packaged_task<Status()> ask([directory] {
    const bool answered = getxattr(directory.c_str(), "system.pcache", nullptr, 0) >= 0 ||
                          errno == EOPNOTSUPP || errno == EACCES;
    return answered ? Status() : FailErrno(errno, "the mount");
  });
  std::future<Status> answer = ask.get_future();
  std::thread(std::move(ask)).detach();
  while (answer.wait_for(kCancelPollInterval) != std::future_status::ready) {
    if (Cancelled()) return Fail(Code::kInterrupted, "interrupted");
  }
  return answer.get();
}

class Doctor {
 public:
  explicit Doctor(const connect::Target& target) : target_(target) {}

  Checkup Run() && {
    std::shared_ptr<rpc::Channel> daemon;
    if (target_.mount.is_pcache()) daemon = ExamineMount();
    if (target_.cluster) {
      ExamineCluster(*target_.cluster);
    } else if (daemon) {
      Gather(Hop::kMaster, "the daemon", *daemon, rpc::kProbeLink, "");
      Gather(Hop::kWorker, "the daemon", *daemon, rpc::kProbeDisks, "");
      NoteIncidents(*daemon);
    }
    return std::move(checkup_);
  }

 private:
  void Add(pb::Probe probe) {
    const std::scoped_lock lock(mutex_);
    checkup_.probes.push_back(std::move(probe));
  }

  void AddBroken(Hop hop, const std::string& subject, const Error& error) {
    Add(rpc::ProbeHop(hop, subject, [&] { return Status(std::unexpected(error)); }));
  }

  // Adds the probes that a server makes, with `place` after their subjects. If it makes none, the
  // fault is its own.
  void Gather(Hop hop, const std::string& server, rpc::Channel& channel,
              rpc::Method<pb::Empty, pb::Probes> method, const std::string& place) {
    auto made = AnswerWithin(kProbeCallPatience, [&] { return channel.Call(method, {}); });
    if (!made) return AddBroken(hop, server, made.error());
    for (pb::Probe& probe : *made->mutable_probes()) {
      if (probe.subject().empty()) probe.set_subject(store_);
      probe.mutable_subject()->append(place);
      Add(std::move(probe));
    }
  }

  std::shared_ptr<rpc::Channel> ExamineMount() {
    const std::string& directory = target_.mount.directory;
    Add(rpc::ProbeHop(Hop::kDoor, directory, [&] { return AskThroughKernel(directory); }));
    if (!checkup_.probes.back().error().empty()) return nullptr;
    const auto daemon = connect::ConnectDaemon(target_.mount);
    const auto status =
        daemon ? (*daemon)->Call(rpc::kDaemonStatus, {}) : std::unexpected(daemon.error());
    if (!status) {
      AddBroken(Hop::kDoor, "the daemon", status.error());
      return nullptr;
    }
    const pb::DaemonStatus::Mount& mount = status->mount();
    if (!mount.passthrough())
      checkup_.notes.push_back("passthrough is off, so large warm files are read more slowly: " +
                               mount.passthrough_obstacle());
    if (mount.supervisor_pid() == 0)
      checkup_.notes.emplace_back(
          "the mount's supervisor is gone, so it would not survive a crash");
    if (target_.cluster && target_.cluster->worker() == 0)
      checkup_.notes.emplace_back("this node has no worker, so every read crosses the network");
    return *daemon;
  }

  void ExamineCluster(const pb::ClusterAccess& access) {
    const auto view = connect::ConnectCluster(access);
    const pb::ClusterMap map = view ? (*view)->map()->message() : access.map();
    const size_t answering = ExamineMasters(access, map);
    // A master answers a ping by itself, and a question only with its store.
    if (!view && (answering > 0 || map.masters().empty()))
      AddBroken(answering > 0 ? Hop::kStore : Hop::kMaster, "of the cluster", view.error());
    if (!access.access_key().empty()) {
      checkup_.notes.emplace_back(
          "a key cannot probe the store, the origins or the workers; the cluster's secret can");
      return;
    }
    ExamineWorkers(access, map);
    if (view) ExamineLinks(**view, map);
  }

  size_t ExamineMasters(const pb::ClusterAccess& access, const pb::ClusterMap& map) {
    std::vector<std::vector<std::string>> masters;
    for (const pb::Master& master : map.masters())
      masters.emplace_back(master.addresses().begin(), master.addresses().end());
    if (masters.empty()) masters.emplace_back(access.masters().begin(), access.masters().end());
    std::atomic<size_t> answering = 0;
    InParallel(masters.size(), [&](size_t i) {
      const auto channel = rpc::Dial(masters[i], connect::DialOptionsOf(access));
      pb::Probe probe = rpc::ProbeHop(Hop::kMaster, connect::JoinAddresses(masters[i]),
                                      [&] { return OutcomeOf(channel->Call(rpc::kPing, {})); });
      if (probe.error().empty()) ++answering;
      if (probe.error().empty() || !map.masters().empty()) Add(std::move(probe));
    });
    return answering;
  }

  void ExamineWorkers(const pb::ClusterAccess& access, const pb::ClusterMap& map) {
    InParallel(map.workers_size(), [&](size_t i) {
      const pb::Worker& worker = map.workers(static_cast<int>(i));
      if (worker.drain() != pb::Worker::SERVING && !worker.up()) return;
      if (!worker.up())
        return AddBroken(Hop::kWorker, NameOf(worker), {Code::kUnreachable, "it is down"});
      const auto channel = rpc::Dial({worker.addresses().begin(), worker.addresses().end()},
                                     connect::DialOptionsOf(access));
      Gather(Hop::kWorker, NameOf(worker), *channel, rpc::kProbeDisks, " on " + NameOf(worker));
      if (map.workers_size() > 1)
        Gather(Hop::kWorker, NameOf(worker), *channel, rpc::kProbePeers, " from " + NameOf(worker));
    });
  }

  void ExamineLinks(cluster::View& view, const pb::ClusterMap& map) {
    const auto status = view.master().Call(rpc::kClusterStatus, {});
    if (status && !status->stores().empty() && !status->stores(0).url().empty())
      store_ = status->stores(0).url();
    InParallel(map.links_size(), [&](size_t i) {
      const pb::Link& link = map.links(static_cast<int>(i));
      cluster::LinkChannel master(view.master(), link.id());
      Gather(Hop::kStore, "for " + link.path(), master, rpc::kProbeLink, " for " + link.path());
    });
    NoteIncidents(view.master());
  }

  void NoteIncidents(rpc::Channel& master) {
    const auto status = Impatiently([&] { return master.Call(rpc::kMasterStatus, {}); });
    if (status && !status->incidents().empty()) {
      checkup_.notes.push_back(
          fmt::format("'pcache status' lists {}", Count(status->incidents_size(), "incident")));
    }
  }

  static void InParallel(size_t count, const std::function<void(size_t)>& work) {
    std::ignore = cluster::FanOut("doctor", kServersProbedAtOnce).Run(count, [&](size_t i) {
      work(i);
      return Status();
    });
  }

  const connect::Target& target_;
  std::string store_ = "embedded";
  std::mutex mutex_;  // Guards the probes while servers are asked in parallel.
  Checkup checkup_;
};

}  // namespace

Checkup CheckUp(const connect::Target& target) { return Doctor(target).Run(); }

}  // namespace pcache::cli
