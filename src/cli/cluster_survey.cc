#include "cli/cluster_survey.h"

#include <algorithm>
#include <mutex>

#include "cli/status_report.h"
#include "client/namespace.h"
#include "cluster/fan_out.h"
#include "cluster/link_channel.h"
#include "rpc/cluster_methods.h"
#include "rpc/daemon_methods.h"
#include "rpc/master_methods.h"

namespace pcache::cli {
namespace {

constexpr size_t kQuestionsAtOnce = 32;

// Puts questions to many parts at once, and notes those that fail.
class Survey {
 public:
  explicit Survey(ClusterSnapshot& snapshot) : snapshot_(snapshot) {}

  template <typename Answer, typename Question>
  void Ask(std::string part, Answer& answer, const Question& question) {
    questions_.emplace_back([this, part = std::move(part), &answer, question] {
      auto result = question();
      const std::scoped_lock lock(mutex_);
      if (result) {
        answer = *std::move(result);
      } else {
        snapshot_.errors.emplace_back(part, result.error().message);
      }
    });
  }

  template <typename Answer, typename Question>
  void AskBriefly(std::string part, Answer& answer, const Question& question) {
    Ask(std::move(part), answer, [question] { return Impatiently(question); });
  }

  Status Run() {
    return cluster::FanOut("status", kQuestionsAtOnce).Run(questions_.size(), [this](size_t index) {
      questions_[index]();
      return Status();
    });
  }

 private:
  ClusterSnapshot& snapshot_;
  std::vector<std::function<void()>> questions_;
  std::mutex mutex_;  // Guards the answers.
};

void AskMasters(const Session& session, const Arguments& arguments, ClusterSnapshot& status,
                Survey& survey) {
  rpc::Channel& masters = session.view().master();
  // Otherwise it is the sum over the links, which takes no leases and survives a failing shard.
  if (!arguments.operands.empty() || status.map.has_key()) {
    survey.AskBriefly("backlog", status.pending, [&]() -> Result<pb::Backlog> {
      return session.client().GetBacklog(PCACHE_TRY(StatusScope(session, arguments)), {});
    });
  }

  pb::MasterStatusRequest request;
  request.set_measure_store(arguments.IsOn("store"));
  request.set_clear_incidents(arguments.IsOn("clear-incidents"));
  status.store_measured = request.measure_store();
  const auto ask = [&session, request] {
    return session.master().Call(rpc::kMasterStatus, request);
  };
  // Measuring takes long, and incidents that are cleared must be shown.
  if (request.measure_store() || request.clear_incidents()) {
    survey.Ask("incidents", status.master, ask);
  } else {
    survey.AskBriefly("incidents", status.master, ask);
  }
  if (status.map.has_key()) return;

  survey.AskBriefly("stores", status.cluster,
                    [&] { return masters.Call(rpc::kClusterStatus, {}); });
  for (size_t i = 0; i < status.links.size(); ++i) {
    const pb::Link& link = status.links[i];
    survey.AskBriefly("link " + link.path(), status.link_backlogs[i], [&] {
      pb::BacklogRequest whole;
      whole.mutable_node()->set_ino(link.id());
      return cluster::LinkChannel(masters, link.id()).Call(rpc::kBacklog, whole);
    });
  }
}

pb::Backlog SumOverLinks(const ClusterSnapshot& status) {
  pb::Backlog sum;
  for (size_t i = 0; i < status.links.size(); ++i) {
    if (const auto& one = status.link_backlogs[i])
      client::AddBacklog(sum, *one, status.links[i].path());
  }
  return sum;
}

}  // namespace

Result<ClusterSnapshot> SurveyCluster(const Session* session, const Arguments& arguments,
                                      const connect::Target& target) {
  ClusterSnapshot status{.reachable = session != nullptr};
  status.map = session ? session->view().map()->message() : target.cluster->map();
  status.links = LinksOf(status.map);
  status.link_backlogs.resize(status.links.size());
  Survey survey(status);
  survey.Ask("workers", status.workers, [&] { return AskWorkers(status.map, *target.cluster); });
  survey.Ask("origins", status.origins,
             [&] { return AskAboutOrigins(status.map, *target.cluster); });
  if (target.mount.is_pcache()) {
    survey.AskBriefly("mount", status.daemon, [&]() -> Result<pb::DaemonStatus> {
      return PCACHE_TRY(connect::ConnectDaemon(target.mount))->Call(rpc::kDaemonStatus, {});
    });
  }
  if (session) AskMasters(*session, arguments, status, survey);
  PCACHE_TRY(survey.Run());
  if (session && arguments.operands.empty() && !status.map.has_key()) {
    status.pending = SumOverLinks(status);
  }
  std::ranges::sort(status.errors);
  return status;
}

}  // namespace pcache::cli
