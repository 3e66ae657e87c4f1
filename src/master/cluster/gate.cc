#include "master/cluster/gate.h"

#include <algorithm>

#include "base/slash_path.h"
#include "base/written_blob.h"
#include "master/cluster/reach.h"
#include "master/keys.h"
#include "master/transact.h"
#include "rpc/care_methods.h"
#include "rpc/grant.h"
#include "rpc/master_methods.h"

namespace pcache::master {
namespace {

using Place = Reach::Place;

// So that a client's cache never hands out a grant that is about to expire.
constexpr int64_t kLongestValidityNs = (rpc::kGrantLifetime / 4).count();

class Gate {
 public:
  Gate(ServedLink& served, const pb::Key& key, std::string_view secret)
      : link_(served.dispatcher),
        context_(served.master->context()),
        key_(key),
        grants_(secret, key.access_key(), context_.clock.NowNs()),
        path_(IsAtOrUnder(key.path(), context_.link.path())
                  ? ChildPath("/", PathBelow(key.path(), context_.link.path()))
                  : "/") {}

  Status Serve(uint32_t id, const rpc::Message& request, rpc::Message& reply) {
    std::optional<Status> outcome;
    const auto route = [&]<typename Request, typename Reply>(
                           rpc::Method<Request, Reply> method,
                           Result<Reply> (Gate::*serve)(const Request&)) {
      if (method.id != id) return;
      outcome = [&]() -> Status {
        static_cast<Reply&>(reply) =
            PCACHE_TRY((this->*serve)(static_cast<const Request&>(request)));
        return {};
      }();
    };
    route(rpc::kOpenLease, &Gate::OpenLease);
    route(rpc::kRenewLease, &Gate::RenewLease);
    route(rpc::kCloseLease, &Gate::CloseLease);
    route(rpc::kWatch, &Gate::Watch);
    route(rpc::kSyncStore, &Gate::SyncStore);
    route(rpc::kLookup, &Gate::Lookup);
    route(rpc::kGetNode, &Gate::GetNode);
    route(rpc::kReadDir, &Gate::ReadDir);
    route(rpc::kRefresh, &Gate::Refresh);
    route(rpc::kBacklog, &Gate::Backlog);
    route(rpc::kGetLimits, &Gate::GetLimits);
    route(rpc::kNoteReading, &Gate::NoteReading);
    route(rpc::kLock, &Gate::Lock);
    route(rpc::kCreate, &Gate::Create);
    route(rpc::kHardLink, &Gate::HardLink);
    route(rpc::kRemove, &Gate::Remove);
    route(rpc::kRename, &Gate::Rename);
    route(rpc::kSetAttr, &Gate::SetAttr);
    route(rpc::kCommitWrites, &Gate::CommitWrites);
    route(rpc::kPublish, &Gate::Publish);
    route(rpc::kJoinFiles, &Gate::JoinFiles);
    if (outcome) return *outcome;
    return Fail(Code::kDenied, "this needs the cluster's secret; a key is not enough");
  }

 private:
  using Refs = std::vector<const pb::NodeRef*>;

  Result<pb::OpenLeaseReply> OpenLease(const pb::OpenLeaseRequest& request) {
    pb::OpenLeaseRequest own = request;
    own.clear_inherited();
    for (const LeaseId lease : request.inherited()) {
      if (Check(lease, {})) own.add_inherited(lease);
    }
    pb::OpenLeaseReply reply = PCACHE_TRY(link_.Call(rpc::kOpenLease, own));
    PCACHE_TRY(Transact(context_, [&](Tree& tree) -> Status {
      PCACHE_TRY(CheckLease(tree.txn(), reply.lease()));
      tree.txn().Put(keys::Lease(reply.lease()), key_);
      return {};
    }));
    return WithLeaseGrant(std::move(reply), reply.lease());
  }

  Result<pb::RenewLeaseReply> RenewLease(const pb::RenewLeaseRequest& request) {
    PCACHE_TRY(Check(request.lease(), {}));
    return WithLeaseGrant(PCACHE_TRY(link_.Call(rpc::kRenewLease, request)), request.lease());
  }

  Result<pb::Empty> CloseLease(const pb::Caller& caller) {
    PCACHE_TRY(Check(caller.lease(), {}));
    return link_.Call(rpc::kCloseLease, caller);
  }

  // Only an entry's change carries a name.
  Result<pb::WatchReply> Watch(const pb::WatchRequest& request) {
    pb::WatchReply reply = PCACHE_TRY(link_.Call(rpc::kWatch, request));
    if (whole_link() || reply.changes().empty()) return reply;
    PCACHE_TRY(Inspect([&](Reach& reach) -> Status {
      for (pb::Change& change : *reply.mutable_changes()) {
        if (change.kind() != pb::Change::ENTRY) continue;
        if (PCACHE_TRY(reach.PlaceOf(change.ino(), change.name())) != Place::kOutside) continue;
        change.clear_name();
        change.set_kind(pb::Change::INODE);
      }
      return {};
    }));
    return reply;
  }

  Result<pb::Empty> SyncStore(const pb::Empty& request) {
    return link_.Call(rpc::kSyncStore, request);
  }

  Result<pb::NodeReply> Lookup(const pb::LookupRequest& request) {
    Place place = PCACHE_TRY(Locate(request.directory()));
    if (place == Place::kAbove) {
      PCACHE_TRY(Inspect([&](Reach& reach) -> Status {
        place = PCACHE_TRY(reach.PlaceOf(request.directory().ino(), request.name()));
        return place != Place::kOutside ? Status() : Refuse();
      }));
    }
    return Present(link_.Call(rpc::kLookup, request), place);
  }

  Result<pb::NodeReply> GetNode(const pb::NodeRef& ref) {
    const Place place = PCACHE_TRY(Locate(ref));
    return Present(link_.Call(rpc::kGetNode, ref), place);
  }

  Result<pb::ReadDirReply> ReadDir(const pb::ReadDirRequest& request) {
    if (PCACHE_TRY(Locate(request.directory())) == Place::kAbove) return ReadWayDown(request);
    pb::ReadDirReply reply = PCACHE_TRY(link_.Call(rpc::kReadDir, request));
    for (pb::Node& node : *reply.mutable_nodes()) PCACHE_TRY(Present(*node.mutable_inode()));
    reply.set_valid_ns(std::min(reply.valid_ns(), kLongestValidityNs));
    return reply;
  }

  Result<pb::ReadDirReply> ReadWayDown(const pb::ReadDirRequest& request) {
    pb::LookupRequest lookup;
    *lookup.mutable_directory() = request.directory();
    lookup.set_with_state(request.with_state());
    PCACHE_TRY(Inspect([&](Reach& reach) -> Status {
      lookup.set_name(PCACHE_TRY(reach.NextName(request.directory().ino())));
      return {};
    }));
    const pb::NodeReply found = PCACHE_TRY(Lookup(lookup));
    pb::ReadDirReply reply;
    if (found.has_node() && lookup.name() > request.after()) *reply.add_nodes() = found.node();
    reply.set_revision(found.revision());
    reply.set_valid_ns(found.valid_ns());
    return reply;
  }

  Result<pb::Empty> Refresh(const pb::NodeRef& ref) {
    PCACHE_TRY(Locate(ref));
    return link_.Call(rpc::kRefresh, ref);
  }

  Result<pb::Limits> GetLimits(const pb::NodeRef& ref) {
    if (PCACHE_TRY(Locate(ref)) == Place::kAbove) return pb::Limits();
    return link_.Call(rpc::kGetLimits, ref);
  }

  Result<pb::Empty> NoteReading(const pb::NodeRef& ref) {
    if (PCACHE_TRY(Locate(ref)) == Place::kAbove) return Refuse();
    return link_.Call(rpc::kNoteReading, ref);
  }

  Result<pb::Backlog> Backlog(const pb::BacklogRequest& request) {
    if (request.sparse()) PCACHE_TRY(CheckWritable());
    pb::BacklogRequest narrowed = request;
    if (PCACHE_TRY(Locate(request.node())) == Place::kAbove) {
      PCACHE_TRY(Inspect([&](Reach& reach) -> Status {
        *narrowed.mutable_node() = PCACHE_TRY(reach.Top());
        return {};
      }));
    }
    pb::Backlog backlog = PCACHE_TRY(link_.Call(rpc::kBacklog, narrowed));
    if (whole_link()) return backlog;
    for (pb::Backlog::Item& item : *backlog.mutable_items()) {
      const bool elsewhere = !IsAtOrUnder(item.path(), path_);
      if (elsewhere) item.set_path(path_);
      if ((elsewhere && !item.error().empty()) || item.error().starts_with("it waits for ")) {
        item.set_error("it waits for another path in this link, which cannot be persisted yet");
      }
    }
    return backlog;
  }

  Result<pb::LockReply> Lock(const pb::LockRequest& request) {
    if (request.lock().type() == pb::Lock::UNLOCK) {
      PCACHE_TRY(Check(request.caller().lease(), {}));
    } else {
      if (request.node().ino() != request.ino()) return Refuse();
      PCACHE_TRY(Check(request.caller().lease(), {&request.node()}));
    }
    return link_.Call(rpc::kLock, request);
  }

  Result<pb::NodeReply> Create(const pb::CreateRequest& request) {
    return Change(rpc::kCreate, request, {&request.directory()});
  }
  Result<pb::NodeReply> HardLink(const pb::HardLinkRequest& request) {
    return Change(rpc::kHardLink, request, {&request.node(), &request.directory()});
  }
  Result<pb::NodeReply> Remove(const pb::RemoveRequest& request) {
    return Change(rpc::kRemove, request, {&request.directory()});
  }
  Result<pb::NodeReply> Rename(const pb::RenameRequest& request) {
    return Change(rpc::kRename, request, {&request.from_directory(), &request.to_directory()});
  }
  Result<pb::NodeReply> SetAttr(const pb::SetAttrRequest& request) {
    return Change(rpc::kSetAttr, request, {&request.node()});
  }

  Result<pb::NodeReply> CommitWrites(const pb::CommitWritesRequest& request) {
    PCACHE_TRY(CheckOwnBlobs(request));
    return Change(rpc::kCommitWrites, request, {&request.node()});
  }
  Result<pb::NodeReply> Publish(const pb::PublishRequest& request) {
    PCACHE_TRY(CheckOwnBlobs(request));
    Refs refs = {&request.directory()};
    if (request.has_staged()) refs.push_back(&request.staged());
    return Change(rpc::kPublish, request, refs);
  }
  Result<pb::NodeReply> JoinFiles(const pb::JoinFilesRequest& request) {
    Refs refs = {&request.node()};
    for (const pb::NodeRef& part : request.parts()) refs.push_back(&part);
    return Change(rpc::kJoinFiles, request, refs);
  }

  // Otherwise a key could put another's blob in its own file, and be granted it.
  template <typename Request>
  static Status CheckOwnBlobs(const Request& request) {
    for (const pb::Extent& extent : request.extents()) {
      const BlobId blob = BlobId::FromBytes(extent.blob());
      if (blob && (WriterOf(blob) != request.caller().lease() || !MayBeWritten(blob))) {
        return Fail(Code::kDenied, "a key may commit only the blobs that its lease wrote");
      }
    }
    return {};
  }

  template <typename Request>
  Result<pb::NodeReply> Change(rpc::Method<Request, pb::NodeReply> method, const Request& request,
                               const Refs& refs) {
    PCACHE_TRY(CheckWritable());
    PCACHE_TRY(Check(request.caller().lease(), refs));
    return Present(link_.Call(method, request), Place::kInside);
  }

  // That the lease is this key's, and the nodes inside its path.
  Status Check(LeaseId lease, const Refs& refs) {
    PCACHE_TRY(Transact(context_, [&](Tree& tree) -> Status {
      PCACHE_TRY(CheckLease(tree.txn(), lease));
      const auto holder = PCACHE_TRY(tree.txn().Get<pb::Key>(keys::Lease(lease)));
      if (!holder || holder->access_key() != key_.access_key()) {
        return Fail(Code::kDenied, "the lease is not this key's");
      }
      if (whole_link()) return {};
      Reach reach(tree, path_);
      for (const pb::NodeRef* ref : refs) {
        const Place place = PCACHE_TRY(reach.PlaceOf(*ref));
        if (place != Place::kInside) return place == Place::kAbove ? Refuse() : Beyond();
      }
      return {};
    }));
    return {};
  }

  // Fails for a node that is outside.
  Result<Place> Locate(const pb::NodeRef& ref) {
    Place place = Place::kInside;
    if (whole_link()) return place;
    PCACHE_TRY(Inspect([&](Reach& reach) -> Status {
      place = PCACHE_TRY(reach.PlaceOf(ref));
      return place != Place::kOutside ? Status() : Beyond();
    }));
    return place;
  }

  Status Inspect(const std::function<Status(Reach&)>& look) {
    PCACHE_TRY(Transact(context_, [&](Tree& tree) {
      Reach reach(tree, path_);
      return look(reach);
    }));
    return {};
  }

  Result<pb::NodeReply> Present(Result<pb::NodeReply> reply, Place place) {
    if (!reply || !reply->has_node()) return reply;
    reply->set_valid_ns(std::min(reply->valid_ns(), kLongestValidityNs));
    pb::Inode& inode = *reply->mutable_node()->mutable_inode();
    if (place == Place::kAbove) {
      if (!IsDirectory(inode)) return Refuse();
      inode.mutable_traits()->clear_xattrs();
    }
    PCACHE_TRY(Present(inode));
    return reply;
  }

  Status Present(pb::Inode& inode) {
    if (IsFile(inode)) grants_.Issue(*inode.mutable_content());
    if (whole_link() || inode.names_size() < 2) return {};
    const auto all = inode.names();
    return Inspect([&](Reach& reach) -> Status {
      inode.clear_names();
      for (const pb::Name& name : all) {
        if (PCACHE_TRY(reach.PlaceOf(name.parent(), name.name())) == Place::kInside) {
          *inode.add_names() = name;
        }
      }
      return {};
    });
  }

  template <typename Reply>
  [[nodiscard]] Reply WithLeaseGrant(Reply&& reply, LeaseId lease) const {
    *reply.mutable_link() = LinkAsSeenBy(key_, context_.link);
    if (!key_.read_only()) reply.set_grant(grants_.IssueForLease(lease));
    return std::forward<Reply>(reply);
  }

  [[nodiscard]] Status CheckWritable() const {
    if (!key_.read_only()) return {};
    return Fail(Code::kReadOnly, "the key {} is read-only", key_.name());
  }
  [[nodiscard]] std::unexpected<Error> Refuse() const {
    return Fail(Code::kDenied, "the key {} reaches only {}", key_.name(), key_.path());
  }
  [[nodiscard]] std::unexpected<Error> Beyond() const {
    return Fail(Code::kStale, "it was removed, or is outside {}", key_.path());
  }
  [[nodiscard]] bool whole_link() const { return path_ == "/"; }

  rpc::Channel& link_;
  Context& context_;
  const pb::Key& key_;
  const rpc::Grants grants_;
  const std::string path_;  // The key's, from the link's root.
};

}  // namespace

Status ServeKey(ServedLink& served, const pb::Key& key, std::string_view secret, uint32_t method,
                const rpc::Message& request, rpc::Message& reply) {
  if (!Reaches(key, served.link)) {
    return Fail(Code::kDenied, "the key {} reaches only {}", key.name(), key.path());
  }
  return Gate(served, key, secret).Serve(method, request, reply);
}

}  // namespace pcache::master
