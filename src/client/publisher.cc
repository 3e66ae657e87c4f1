#include "client/publisher.h"

#include <algorithm>

#include "base/hash.h"
#include "base/limits.h"
#include "client/write_through.h"
#include "rpc/content.h"

namespace pcache::client {
namespace {

pb::RemoveRequest RemovalOf(const NodeRef& directory, std::string_view name) {
  pb::RemoveRequest request;
  *request.mutable_directory() = ToWire(directory);
  request.set_name(std::string(name));
  return request;
}

pb::FlushBlobsRequest FlushOfParts(const Session& session, std::span<const Node> parts) {
  pb::FlushBlobsRequest flush;
  for (const Node& part : parts) {
    const pb::Content& content = part.record->content();
    AddToFlush(flush, session, rpc::ExtentsOf(content).All(), content);
  }
  return flush;
}

}  // namespace

// One transaction cannot take thousands of blobs, so they are gathered in a file beside the parts.
Status Publisher::Join(const NodeRef& directory, std::span<const Node> parts,
                       const Publication& publication) {
  if (!std::ranges::all_of(parts, [](const Node& part) { return part.record != nullptr; })) {
    return Fail(Code::kStale, "a part is being changed");
  }
  Session& session = services_.session;
  const std::string name = fmt::format("joining-{:016x}", Random64());
  const pb::NodeReply made = PCACHE_TRY(session.Send(
      rpc::kPublish, RequestFor({.directory = directory, .name = name, .part = true}, false)));
  Status joined = JoinInto({made.node().inode().ino(), directory.ino, name}, parts, publication);
  if (!joined) std::ignore = session.Send(rpc::kRemove, RemovalOf(directory, name));
  return joined;
}

Status Publisher::JoinInto(const NodeRef& staged, std::span<const Node> parts,
                           const Publication& publication) {
  Session& session = services_.session;
  std::vector<pb::FlushBlobsRequest> lacking;
  while (!parts.empty()) {
    const auto batch = parts.first(std::min(parts.size(), kMaxPartsPerJoin));
    parts = parts.subspan(batch.size());
    // Holders may have died since the parts were written.
    pb::FlushBlobsRequest flush = FlushOfParts(session, batch);
    if (PCACHE_TRY(Hold(flush))) lacking.push_back(std::move(flush));

    pb::JoinFilesRequest join;
    *join.mutable_node() = ToWire(staged);
    for (const Node& part : batch) {
      *join.add_parts() = ToWire(part.ref);
      join.add_data_versions(part.attributes.data_version);
    }
    PCACHE_TRY(session.Send(rpc::kJoinFiles, join));
  }
  pb::PublishRequest request = RequestFor(publication, !lacking.empty());
  *request.mutable_staged() = ToWire(staged);
  const pb::NodeReply reply = PCACHE_TRY(session.Send(rpc::kPublish, request));
  return Settle(request, reply, !lacking.empty(), [&] {
    return std::ranges::none_of(lacking,
                                [&](const auto& each) { return Hold(each).value_or(true); });
  });
}

Status Publisher::Withdraw(const NodeRef& directory, std::string_view name, uint64_t expected) {
  pb::RemoveRequest request = RemovalOf(directory, name);
  request.set_expected(expected);
  const pb::NodeReply removed = PCACHE_TRY(services_.session.Send(rpc::kRemove, request));
  return services_.metadata.CatchUpTo(removed.revision());
}

Status Publisher::Expire(const Node& node, const std::string& path) {
  pb::RemoveRequest request =
      RemovalOf({.ino = node.ref.parent, .link = node.ref.link}, node.ref.name);
  if (node.is_file()) request.set_expected(node.attributes.data_version);
  request.set_expected_path(path);
  const pb::NodeReply removed = PCACHE_TRY(services_.session.Send(rpc::kRemove, request));
  return services_.metadata.CatchUpTo(removed.revision());
}

Result<bool> Publisher::Hold(pb::FlushBlobsRequest flush) {
  if (flush.ids().empty()) return false;
  flush.set_durable(true);
  return PCACHE_TRY(services_.worker.Call(rpc::kFlushBlobs, flush)).short_of_copies();
}

pb::PublishRequest Publisher::RequestFor(const Publication& publication,
                                         bool short_of_copies) const {
  pb::PublishRequest request;
  *request.mutable_directory() = ToWire(publication.directory);
  request.set_name(publication.name);
  request.set_label(publication.label);
  request.set_no_replace(publication.no_replace);
  if (publication.expected) request.set_expected(*publication.expected);
  request.set_urgent(!publication.part && (short_of_copies || services_.session.write_through()));
  return request;
}

// Never fails with kStale: the file has been published, and must not be again.
Status Publisher::Settle(const pb::PublishRequest& request, const pb::NodeReply& reply,
                         bool short_of_copies, const std::function<bool()>& has_its_copies) {
  const Result<Snapshot> node = services_.metadata.Accept(reply);
  if (!node || !request.urgent()) return {};  // Without a node, it has been replaced already.
  const NodeRef file{(*node)->ino(), request.directory().ino(), request.name()};
  const Status safe = AwaitSafe(services_.session, file, short_of_copies, has_its_copies);
  return Is(safe, Code::kStale) ? Status() : safe;
}

Draft::Draft(Publisher& publisher)
    : publisher_(publisher),
      session_(publisher.services_.session),
      lease_(session_.lease()),
      blobs_(session_, publisher.services_.worker) {}

Draft::~Draft() {
  if (in_doubt_) {
    blobs_.AbandonAll();
    return;
  }
  blobs_.RetireAll();
  blobs_.SealRetired();
}

Status Draft::Append(ByteView bytes) {
  if (!bytes.empty()) extents_.Overlay(PCACHE_TRY(blobs_.Append(extents_.bytes(), bytes, lease_)));
  return {};
}

Status Draft::Publish(const Publication& publication) {
  const std::vector<Extent> extents = extents_.All();
  pb::FlushBlobsRequest flush;
  AddToFlush(flush, session_, extents, {});
  const bool short_of_copies = PCACHE_TRY(publisher_.Hold(flush));

  pb::PublishRequest request = publisher_.RequestFor(publication, short_of_copies);
  for (const Extent& extent : extents) *request.add_extents() = rpc::ToWire(extent);
  Result<pb::NodeReply> reply = session_.Send(rpc::kPublish, request, lease_);
  in_doubt_ = !reply;
  if (!reply) return std::unexpected(std::move(reply).error());
  blobs_.RetireAll();
  blobs_.SealRetired();
  return publisher_.Settle(request, *reply, short_of_copies,
                           [&] { return !publisher_.Hold(flush).value_or(true); });
}

}  // namespace pcache::client
