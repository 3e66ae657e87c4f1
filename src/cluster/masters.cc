#include "cluster/masters.h"

#include <algorithm>

#include "base/cancel.h"
#include "base/hash.h"
#include "base/trace.h"
#include "rpc/cluster_methods.h"

namespace pcache::cluster {
namespace {

constexpr Duration kFirstRoundPause = 20ms;
constexpr Duration kLongestRoundPause = 250ms;

}  // namespace

Masters::Masters(ViewOptions options) : options_(std::move(options)) { Follow({}); }

std::shared_ptr<Masters::Member> Masters::MemberAt(
    uint64_t id, const std::vector<std::string>& addresses) const {
  for (const auto& known : members_) {
    if (known->id == id && known->addresses == addresses) return known;
  }
  auto member = std::make_shared<Member>();
  member->id = id;
  member->addresses = addresses;
  member->channel = addresses.empty()
                        ? std::shared_ptr<rpc::Channel>(options_.own_master.channel, [](auto*) {})
                        : rpc::Dial(addresses, options_.dial);
  return member;
}

void Masters::Follow(const pb::ClusterMap& map) {
  const std::scoped_lock lock(mutex_);
  Members members;
  std::vector<std::string> unnamed = options_.masters;
  const OwnMaster& own = options_.own_master;
  if (own.channel != nullptr) members.push_back(MemberAt(own.id, {}));
  for (const pb::Master& master : map.masters()) {
    if (master.addresses().empty() || (own.channel != nullptr && master.id() == own.id)) continue;
    members.push_back(
        MemberAt(master.id(), {master.addresses().begin(), master.addresses().end()}));
    members.back()->up = master.up();
    for (const std::string& address : master.addresses()) std::erase(unnamed, address);
  }
  for (const std::string& seed : unnamed) members.push_back(MemberAt(0, {seed}));
  members_ = std::move(members);
}

Masters::Members Masters::InOrderFor(LinkId link) {
  std::vector<std::pair<std::tuple<bool, bool, bool, uint64_t>, std::shared_ptr<Member>>> ranked;
  {
    const std::scoped_lock lock(mutex_);
    for (const auto& member : members_) {
      ranked.emplace_back(std::tuple(member->suspect.load(), !member->up, member->id == 0,
                                     Hash64(BigEndian(link), member->id)),
                          member);
    }
  }
  std::ranges::stable_sort(ranked, {}, [](const auto& each) { return each.first; });
  Members members;
  for (auto& [rank, member] : ranked) members.push_back(std::move(member));
  return members;
}

Status Masters::Invoke(uint32_t method, const rpc::Message& request, rpc::Message& reply,
                       rpc::Payload& payload) {
  const InHop hop(Hop::kMaster);
  const Instant began = Now();
  for (Duration pause = kFirstRoundPause;; pause = std::min(2 * pause, kLongestRoundPause)) {
    std::string causes;
    for (const auto& member : InOrderFor(payload.link)) {
      Status called = member->channel->Invoke(method, request, reply, payload);
      if (!Is(called, Code::kUnreachable)) {
        if (called) member->suspect = false;
        return called;
      }
      member->suspect = true;
      const std::string& cause = called.error().message;
      if (!causes.contains(cause)) causes += (causes.empty() ? "" : "; ") + cause;
    }
    if (Now() - began >= options_.patience) {
      return Fail(Code::kUnreachable, "no master could answer for {} s: {}",
                  std::chrono::round<std::chrono::seconds>(Now() - began).count(), causes);
    }
    PCACHE_TRY(SleepFor(pause));
  }
}

void Masters::ProbeSuspects(ThreadPool& pool) {
  for (const auto& member : InOrderFor(0)) {
    if (!member->suspect || member->being_probed.exchange(true)) continue;
    // Not a ping, which a master that is cut off from the store would answer too.
    const bool queued = pool.TrySubmit([member] {
      if (member->channel->Call(rpc::kGetMap, {})) member->suspect = false;
      member->being_probed = false;
    });
    if (!queued) member->being_probed = false;
  }
}

}  // namespace pcache::cluster
