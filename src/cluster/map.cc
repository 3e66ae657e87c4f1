#include "cluster/map.h"

#include <fmt/core.h>
#include <sys/stat.h>

#include <algorithm>
#include <fstream>

#include "base/written_blob.h"

namespace pcache::cluster {
namespace {

placement::Candidate CandidateOf(const pb::Worker& worker) {
  return {worker.id(), worker.capacity_bytes(), worker.rack()};
}

std::vector<WorkerId> IdsOf(std::span<const placement::Candidate> candidates) {
  std::vector<WorkerId> ids;
  ids.reserve(candidates.size());
  for (const placement::Candidate& candidate : candidates) ids.push_back(candidate.id);
  return ids;
}

}  // namespace

Map::Map(pb::ClusterMap message) : message_(std::move(message)) {
  for (const pb::Worker& worker : message_.workers()) {
    if (worker.up() && worker.drain() == pb::Worker::SERVING) {
      serving_.push_back(CandidateOf(worker));
    }
  }
}

const pb::Worker* Map::FindWorker(WorkerId id) const {
  const auto& workers = message_.workers();
  const auto found = std::lower_bound(
      workers.begin(), workers.end(), id,
      [](const pb::Worker& worker, WorkerId wanted) { return worker.id() < wanted; });
  return found != workers.end() && found->id() == id ? &*found : nullptr;
}

const pb::Link* Map::FindLink(LinkId id) const {
  for (const pb::Link& link : message_.links()) {
    if (link.id() == id) return &link;
  }
  return nullptr;
}

const pb::Link* Map::LinkOfLease(LeaseId lease) const {
  for (const pb::Link& link : message_.links()) {
    if (link.number() == LinkNumberOf(lease)) return &link;
  }
  return nullptr;
}

uint32_t Map::CopiesOf(BlobId written) const {
  const pb::Link* link = LinkOfLease(WriterOf(written));
  return link != nullptr ? CopiesIn(*link) : message_.default_copies();
}

uint32_t Map::CopiesIn(const pb::Link& link) const {
  return link.copies() != 0 ? link.copies() : message_.default_copies();
}

std::vector<WorkerId> Map::Rank(BlobId blob, uint32_t stripe, size_t count) const {
  return IdsOf(placement::Rank(serving_, blob, stripe, count));
}

std::vector<WorkerId> Map::ChooseHolders(BlobId blob, uint32_t stripe,
                                         std::span<const WorkerId> holders,
                                         std::span<const WorkerId> excluded, size_t count) const {
  auto ranked = placement::Rank(serving_, blob, stripe, serving_.size());
  std::erase_if(ranked,
                [&](const auto& each) { return std::ranges::count(excluded, each.id) > 0; });
  std::vector<placement::Candidate> known;
  for (const WorkerId id : holders) {
    if (const pb::Worker* worker = FindWorker(id)) known.push_back(CandidateOf(*worker));
  }
  return IdsOf(placement::ChooseHolders(ranked, known, count));
}

std::vector<WorkerId> Map::HeadsOf(BlobId written) const {
  std::vector<WorkerId> heads;
  if (!MayBeWritten(written)) return heads;
  for (const pb::Worker& worker : message_.workers()) {
    if (HeadTagOf(worker.id()) == HeadTagOf(written)) heads.push_back(worker.id());
  }
  return heads;
}

std::string ThisMachine() {
  std::string boot;
  std::ifstream("/proc/sys/kernel/random/boot_id") >> boot;
  struct stat network{};
  if (boot.empty() || stat("/proc/self/ns/net", &network) != 0) return {};
  return fmt::format("{}/{}", boot, network.st_ino);
}

std::string FormatWorkerId(WorkerId id) { return fmt::format("{:016x}", id); }

}  // namespace pcache::cluster
