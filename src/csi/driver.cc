#include "csi/driver.h"

#include <optional>

#include "connect/state_layout.h"
#include "connect/target.h"
#include "csi/broker.h"
#include "csi/controller.h"
#include "csi/grpc_server.h"
#include "csi/keeper.h"
#include "csi/labels.h"
#include "csi/node.h"

namespace pcache::csi {
namespace {

// The specification's numbers.
constexpr int kControllerService = 1;
constexpr int kOnlineExpansion = 1;
constexpr int kCreateAndDelete = 1;
constexpr int kExpandVolume = 9;

template <typename Reply>
GrpcServer::Handler Always(Reply reply) {
  return HandlerOf<spec::Nothing, Reply>(
      [reply = std::move(reply)](const spec::Nothing&) { return reply; });
}

template <typename Service, typename Request, typename Reply>
GrpcServer::Handler ServedBy(Service& service, Result<Reply> (Service::*method)(const Request&)) {
  return HandlerOf<Request, Reply>(std::bind_front(method, &service));
}

class RunningDriver final : public Driver {
 public:
  explicit RunningDriver(Options options) : options_(std::move(options)) {}

  Status Start() {
    if (options_.node && options_.label_node)
      labels_ = PCACHE_TRY(LabelNode(cluster_, options_.node_id));
    AddIdentity();
    if (options_.controller) AddController();
    if (options_.node) AddNode();
    server_ = PCACHE_TRY(GrpcServer::Start(options_.socket, std::move(routes_)));
    if (!options_.node) return {};
    keeper_.emplace([this] { return KeeperSocket().value_or(""); });
    broker_.emplace(cluster_, mount_);
    return {};
  }

  void TakeLeave() override {
    if (keeper_) keeper_->Retire();
  }

 private:
  Result<connect::Target> FindCluster(const connect::MountTable& table) const {
    return options_.node ? connect::TargetOfMount(PCACHE_TRY(mount_.Find(table)))
                         : connect::FindCluster(table, options_.cluster, "");
  }

  [[nodiscard]] Result<std::string> KeeperSocket() const {
    return connect::KeeperSocketPath(
        PCACHE_TRY(mount_.Find(PCACHE_TRY(connect::MountTable::Read()))).state);
  }

  void AddIdentity() {
    spec::PluginInfo info;
    info.set_name(options_.name);
    info.set_version(options_.version);
    // They are the whole driver's, whichever roles this process has.
    spec::Capabilities can;
    can.add_capabilities()->mutable_service()->set_type(kControllerService);
    can.add_capabilities()->mutable_expansion()->set_type(kOnlineExpansion);
    routes_["/csi.v1.Identity/GetPluginInfo"] = Always(info);
    routes_["/csi.v1.Identity/GetPluginCapabilities"] = Always(can);
    routes_["/csi.v1.Identity/Probe"] = Always(spec::Nothing());
  }

  void AddController() {
    spec::Capabilities can;
    for (const int type : {kCreateAndDelete, kExpandVolume})
      can.add_capabilities()->mutable_service()->set_type(type);
    routes_["/csi.v1.Controller/ControllerGetCapabilities"] = Always(can);
    routes_["/csi.v1.Controller/CreateVolume"] = ServedBy(controller_, &Controller::Create);
    routes_["/csi.v1.Controller/DeleteVolume"] = ServedBy(controller_, &Controller::Delete);
    routes_["/csi.v1.Controller/ControllerExpandVolume"] =
        ServedBy(controller_, &Controller::Expand);
    routes_["/csi.v1.Controller/ValidateVolumeCapabilities"] =
        ServedBy(controller_, &Controller::Validate);
  }

  void AddNode() {
    Node& node = node_.emplace(cluster_, mount_, options_.state);
    spec::NodeInfo info;
    info.set_id(options_.node_id);
    routes_["/csi.v1.Node/NodeGetInfo"] = Always(info);
    routes_["/csi.v1.Node/NodeGetCapabilities"] = Always(spec::Capabilities());
    routes_["/csi.v1.Node/NodePublishVolume"] = ServedBy(node, &Node::Publish);
    routes_["/csi.v1.Node/NodeUnpublishVolume"] = ServedBy(node, &Node::Unpublish);
  }

  // Each uses those above it.
  const Options options_;
  const NodeMount mount_{options_.mount};
  Cluster cluster_{std::bind_front(&RunningDriver::FindCluster, this)};
  Controller controller_{cluster_};
  std::optional<Node> node_;
  std::optional<Keeper> keeper_;
  std::optional<Broker> broker_;
  std::shared_ptr<void> labels_;
  GrpcServer::Routes routes_;
  std::unique_ptr<GrpcServer> server_;
};

}  // namespace

Result<std::unique_ptr<Driver>> Driver::Start(const Options& options) {
  auto driver = std::make_unique<RunningDriver>(options);
  PCACHE_TRY(driver->Start());
  return driver;
}

}  // namespace pcache::csi
