#pragma once

#include <functional>
#include <map>
#include <memory>
#include <string>

#include "base/result.h"
#include "base/thread_pool.h"

struct grpc_completion_queue;
struct grpc_server;

namespace pcache::csi {

// Serves unary calls on a Unix socket, over gRPC's C core; store/etcd/grpc.h says why that. A
// handler is cancelled (see CancelScope) at its call's deadline.
class GrpcServer {
 public:
  using Handler = std::function<Result<std::string>(const std::string& request)>;
  using Routes = std::map<std::string, Handler, std::less<>>;  // By "/package.Service/Method".

  // It serves until the process ends, and the result must live as long.
  [[nodiscard]] static Result<std::unique_ptr<GrpcServer>> Start(const std::string& socket,
                                                                 Routes routes);

 private:
  class Call;

  explicit GrpcServer(Routes routes);
  void Accept();

  const Routes routes_;
  grpc_server* server_ = nullptr;
  grpc_completion_queue* arrivals_ = nullptr;
  ThreadPool handlers_;
};

template <typename Request, typename Reply>
[[nodiscard]] GrpcServer::Handler HandlerOf(std::function<Result<Reply>(const Request&)> serve) {
  return [serve = std::move(serve)](const std::string& bytes) -> Result<std::string> {
    Request request;
    if (!request.ParseFromString(bytes)) return Fail(Code::kInvalid, "malformed request");
    return PCACHE_TRY(serve(request)).SerializeAsString();
  };
}

}  // namespace pcache::csi
