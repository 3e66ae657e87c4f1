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
  struct Route {
    const Message* request_prototype;
    const Message* reply_prototype;
    std::function<Status(const Message&, Message&, Payload&)> handler;
  };

  // `handler` is Result<Reply>(const Request&) or Result<Reply>(const Request&, Payload&).
  template <typename Request, typename Reply, typename Handler>
  void Handle(Method<Request, Reply> method, Handler handler) {
    auto untyped = [handler = std::move(handler)](const Message& in, Message& out,
                                                  Payload& payload) -> Status {
      const auto& request = static_cast<const Request&>(in);
      if constexpr (std::is_invocable_v<Handler, const Request&>) {
        static_cast<Reply&>(out) = PCACHE_TRY(handler(request));
      } else {
        static_cast<Reply&>(out) = PCACHE_TRY(handler(request, payload));
      }
      return {};
    };
    Route route{&Request::default_instance(), &Reply::default_instance(), std::move(untyped)};
    PCACHE_CHECK(routes_.emplace(method.id, std::move(route)).second);
  }

  [[nodiscard]] const Route* Find(uint32_t method) const {
    const auto found = routes_.find(method);
    return found == routes_.end() ? nullptr : &found->second;
  }

  Status Invoke(uint32_t method, const Message& request, Message& reply,
                Payload& payload) override {
    const Route* route = Find(method);
    if (route == nullptr) return Fail(Code::kUnsupported, "unknown method {}", method);
    return route->handler(request, reply, payload);
  }

 private:
  std::unordered_map<uint32_t, Route> routes_;
};

}  // namespace pcache::rpc
