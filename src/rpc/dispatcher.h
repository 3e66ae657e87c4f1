#pragma once

#include <functional>
#include <memory>
#include <type_traits>
#include <unordered_map>

#include "rpc/channel.h"

namespace pcache::rpc {

// The methods that a process serves. It is also the channel to them from inside that process, where
// a call is a plain function call. Register everything before the first call.
class Dispatcher final : public Channel {
 public:
  using Handler = std::function<Status(const Message&, Message&, Payload&)>;
  struct Route {
    const Message* request_prototype;
    const Message* reply_prototype;
    Handler handler;
    bool open_to_keys = false;
  };

  // `handler` is Result<Reply>(const Request&) or Result<Reply>(const Request&, Payload&).
  // A caller that holds only a key is refused.
  template <typename Request, typename Reply, typename Typed>
  void Handle(Method<Request, Reply> method, Typed handler) {
    Add(method.id, RouteFor(method, std::move(handler), false));
  }

  // For a handler that itself checks what Payload::access_key may do.
  template <typename Request, typename Reply, typename Typed>
  void HandleForKeys(Method<Request, Reply> method, Typed handler) {
    Add(method.id, RouteFor(method, std::move(handler), true));
  }

  void Add(uint32_t method, Route route) {
    PCACHE_CHECK(routes_.emplace(method, std::move(route)).second);
  }

  [[nodiscard]] const std::unordered_map<uint32_t, Route>& routes() const { return routes_; }

  [[nodiscard]] const Route* Find(uint32_t method) const {
    const auto found = routes_.find(method);
    return found == routes_.end() ? nullptr : &found->second;
  }

  Status Invoke(uint32_t method, const Message& request, Message& reply,
                Payload& payload) override {
    const Route* route = Find(method);
    if (route == nullptr) return Fail(Code::kUnsupported, "unknown method {}", method);
    if (!route->open_to_keys && !payload.access_key.empty()) {
      return Fail(Code::kDenied, "this needs the cluster's secret; a key is not enough");
    }
    return route->handler(request, reply, payload);
  }

 private:
  template <typename Request, typename Reply, typename Typed>
  static Route RouteFor(Method<Request, Reply> /*method*/, Typed handler, bool open_to_keys) {
    auto untyped = [handler = std::move(handler)](const Message& in, Message& out,
                                                  Payload& payload) -> Status {
      const auto& request = static_cast<const Request&>(in);
      if constexpr (std::is_invocable_v<Typed, const Request&>) {
        static_cast<Reply&>(out) = PCACHE_TRY(handler(request));
      } else {
        static_cast<Reply&>(out) = PCACHE_TRY(handler(request, payload));
      }
      return {};
    };
    return {&Request::default_instance(), &Reply::default_instance(), std::move(untyped),
            open_to_keys};
  }

  std::unordered_map<uint32_t, Route> routes_;
};

}  // namespace pcache::rpc
