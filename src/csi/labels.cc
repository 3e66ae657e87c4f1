#include "csi/labels.h"

#include <nlohmann/json.hpp>

#include <map>

#include "base/environment.h"
#include "base/log.h"
#include "base/periodic.h"
#include "base/text.h"
#include "client/residency.h"
#include "csi/contents.h"
#include "dataset/names.h"
#include "origin/http/client.h"
#include "rpc/content.h"
#include "rpc/dataset_methods.h"

namespace pcache::csi {
namespace {

using Labels = std::map<std::string, std::string>;

constexpr std::string_view kLabelPrefix = "dataset.pcache.io/";
constexpr std::string_view kAccountDirectory = "/var/run/secrets/kubernetes.io/serviceaccount";
constexpr size_t kMaxLabelNameBytes = 63;
constexpr Duration kLabelInterval = 10s;
// Others may remove a label, or the node be registered anew.
constexpr Duration kLabelRereadInterval = 10min;
constexpr int kRestPerSurvey = 50;

bool CanBeLabel(const std::string& name) {
  return name.size() <= kMaxLabelNameBytes &&
         std::isalnum(static_cast<unsigned char>(name.back())) != 0 &&
         std::isalnum(static_cast<unsigned char>(name.front())) != 0;
}

// The number of the newest version that is all here; 0 if none is.
Result<uint64_t> NewestLocalVersion(client::Client& client, rpc::Channel& home,
                                    const std::string& name) {
  uint64_t newest = 0;
  pb::ListVersionsRequest request;
  request.set_name(name);
  while (true) {
    const auto page = PCACHE_TRY(client.master().Call(rpc::kListVersions, request));
    for (const pb::DatasetVersion& version : page.versions()) {
      request.set_after(version.number());
      // First, so that looking fetches no manifest.
      const pb::Content manifest = rpc::WholeObject(version.manifest());
      if (!PCACHE_TRY(client::HasLocalCopy(home, {&manifest, 1}))) continue;
      const auto contents = ContentsAt(
          client, fmt::format("/{}/{}/v{}", dataset::kDirectoryName, name, version.number()));
      if (contents && PCACHE_TRY(client::HasLocalCopy(home, *contents))) newest = version.number();
    }
    if (!page.more()) return newest;
  }
}

Result<Labels> SurveyDatasets(const connect::Connection& cluster) {
  Labels labels;
  if (cluster.access().worker() == 0) return labels;
  rpc::Channel& home = cluster.view().worker(cluster.access().worker());
  pb::ListDatasetsRequest request;
  while (true) {
    const auto page = PCACHE_TRY(cluster.master().Call(rpc::kListDatasets, request));
    for (const pb::DatasetReply& each : page.datasets()) {
      const std::string& name = each.dataset().name();
      request.set_after(name);
      const uint64_t number =
          CanBeLabel(name) ? PCACHE_TRY(NewestLocalVersion(cluster.client(), home, name)) : 0;
      if (number != 0) labels[std::string(kLabelPrefix) + name] = fmt::format("v{}", number);
    }
    if (!page.more()) return labels;
  }
}

class Labeller {
 public:
  Labeller(Cluster& cluster, std::string url) : cluster_(cluster), url_(std::move(url)) {}

 private:
  Duration Step() {
    const Instant began = Now();
    const Status updated = Update();
    if (!updated && !Cancelled()) LogWarning("cannot label the node: {}", updated.error().message);
    return updated ? std::max(kLabelInterval, kRestPerSurvey * (Now() - began)) : kLabelInterval;
  }

  Status Update() {
    Labels wanted = PCACHE_TRY(SurveyDatasets(*PCACHE_TRY(cluster_.Get())));
    if (wanted == written_ && Now() < reread_at_) return {};
    auto changes = nlohmann::json::object();
    for (const auto& [name, value] : wanted) changes[name] = value;
    const auto node =
        nlohmann::json::parse(PCACHE_TRY(Ask("GET", "")), nullptr, /*allow_exceptions=*/false);
    if (const auto labels = "/metadata/labels"_json_pointer; node.contains(labels)) {
      for (const auto& label : node.at(labels).items()) {
        if (label.key().starts_with(kLabelPrefix) && !wanted.contains(label.key()))
          changes[label.key()] = nullptr;
      }
    }
    nlohmann::json patch;
    patch["metadata"]["labels"] = changes;
    if (!changes.empty()) PCACHE_TRY(Ask("PATCH", patch.dump()));
    written_ = std::move(wanted);
    reread_at_ = Now() + kLabelRereadInterval;
    return {};
  }

  Result<std::string> Ask(std::string method, std::string body) {
    // Read each time, since it is replaced every hour.
    const std::string token =
        PCACHE_TRY(ReadWholeFile(fmt::format("{}/token", kAccountDirectory), kMiB));
    auto response =
        PCACHE_TRY(http_.Send({.method = std::move(method),
                               .url = url_,
                               .headers = {{"authorization", fmt::format("Bearer {}", Trim(token))},
                                           {"content-type", "application/merge-patch+json"}},
                               .body = origin::http::TextBody(std::move(body)),
                               .bypass_proxy = true}));
    if (response.ok()) return std::move(response.body);
    return Fail(Code::kUnavailable, "{}: {}{}", url_, response.fault_text, response.body);
  }

  Cluster& cluster_;
  const std::string url_;
  origin::http::Client http_{fmt::format("{}/ca.crt", kAccountDirectory)};
  Labels written_;
  Instant reread_at_;
  Periodic thread_{"labels", [this] { return Step(); }};
};

}  // namespace

Result<std::shared_ptr<void>> LabelNode(Cluster& cluster, const std::string& node) {
  std::string host = Variable("KUBERNETES_SERVICE_HOST");
  if (host.empty())
    return Fail(Code::kInvalid,
                "--label-node works only in a pod: KUBERNETES_SERVICE_HOST is not set");
  if (host.contains(':')) host = fmt::format("[{}]", host);
  return std::make_shared<Labeller>(cluster,
                                    fmt::format("https://{}:{}/api/v1/nodes/{}", host,
                                                Variable("KUBERNETES_SERVICE_PORT"), node));
}

}  // namespace pcache::csi
