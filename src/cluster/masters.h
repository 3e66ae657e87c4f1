#pragma once

#include <atomic>
#include <memory>
#include <mutex>
#include <string>
#include <vector>

#include "base/thread_pool.h"
#include "cluster/view.h"

namespace pcache::cluster {

// A cluster's masters as one channel; see View::master. Any of them could serve any call, but all
// clients prefer the same one for a link, so that its listings are fetched once and its commits are
// batched. Thread-safe.
class Masters final : public rpc::Channel {
 public:
  explicit Masters(ViewOptions options);

  Status Invoke(uint32_t method, const rpc::Message& request, rpc::Message& reply,
                rpc::Payload& payload) override;

  void Follow(const pb::ClusterMap& map);
  // Trusts again those that have failed us and now work.
  void ProbeSuspects(ThreadPool& pool);

 private:
  struct Member {
    uint64_t id = 0;                     // 0 for an address that the user gave.
    std::vector<std::string> addresses;  // None for the one in this process.
    std::shared_ptr<rpc::Channel> channel;
    std::atomic<bool> up = true;
    std::atomic<bool> suspect = false;
    std::atomic<bool> being_probed = false;
  };
  using Members = std::vector<std::shared_ptr<Member>>;

  [[nodiscard]] std::shared_ptr<Member> MemberAt(uint64_t id,
                                                 const std::vector<std::string>& addresses) const;
  [[nodiscard]] Members InOrderFor(LinkId link);

  const ViewOptions options_;
  std::mutex mutex_;
  Members members_;  // Guarded by mutex_.
};

}  // namespace pcache::cluster
