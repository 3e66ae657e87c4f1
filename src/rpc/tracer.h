#pragma once

#include <sys/types.h>

#include <functional>
#include <optional>
#include <string>

#include "base/trace.h"
#include "proto/trace.pb.h"
#include "rpc/dispatcher.h"

namespace pcache::rpc {

// This process's requests, for `pcache trace` and `pcache top`. They are kept only while one of
// those is asking. Thread-safe.

[[nodiscard]] bool IsTracing();

// Registers kTrace.
void ServeTrace(Dispatcher& dispatcher);

// Traces the calling thread while it lives, and then publishes its event.
class TracedRequest {
 public:
  explicit TracedRequest(pb::TraceEvent event);
  ~TracedRequest();
  TracedRequest(const TracedRequest&) = delete;
  TracedRequest& operator=(const TracedRequest&) = delete;

  [[nodiscard]] pb::TraceEvent& event() { return event_; }

 private:
  pb::TraceEvent event_;
  Trace trace_;
  Trace::Scope scope_{trace_, Hop::kDoor};
};

// For a worker's caller that is not a traced door. Nothing unless it reads or writes bytes.
[[nodiscard]] std::optional<pb::TraceEvent> EventOfCall(uint32_t method, const Message& request,
                                                        const Payload& payload);

// The program that a thread belongs to, with its Slurm job or Kubernetes pod.
[[nodiscard]] std::string DescribeCaller(pid_t thread);

// Does `attempt` a few times, with a limit on each.
[[nodiscard]] pb::Probe ProbeHop(Hop hop, std::string subject,
                                 const std::function<Status()>& attempt);

[[nodiscard]] HopTimes HopTimesOf(const google::protobuf::RepeatedField<int64_t>& hop_ns);
void SetHopTimes(google::protobuf::RepeatedField<int64_t>& hop_ns, const HopTimes& times);

}  // namespace pcache::rpc
