#include "jobs/datasets/fold/source.h"

#include "base/cancel.h"
#include "base/slash_path.h"
#include "base/text.h"
#include "client/reader.h"
#include "jobs/datasets/fold/identity.h"
#include "rpc/content.h"
#include "rpc/master_methods.h"

namespace pcache::jobs::fold {

Result<client::Node> FindSource(const DatasetContext& context) {
  client::Client& client = context.client;
  PCACHE_TRY(client.CatchUp());
  client::Node here = PCACHE_TRY(client.GetNode(client.root()));
  std::vector<client::Attributes> above;
  for (const std::string_view name : Split(context.job.first_path(), '/')) {
    if (name == "." || name == "..") return Fail(Code::kInvalid, "name it without '.' or '..'");
    auto next = client.Lookup(here.ref, name);
    if (Is(next, Code::kNotFound)) {
      PCACHE_TRY(client.Refresh(here.ref));
      PCACHE_TRY(client.CatchUp());
      next = client.Lookup(here.ref, name);
    }
    above.push_back(here.attributes);
    here = PCACHE_TRY(std::move(next));
    if (S_ISLNK(here.attributes.mode)) {
      return Fail(Code::kInvalid, "'{}' is a symbolic link; name the directory itself", name);
    }
    if (!here.is_directory()) return Fail(Code::kNotDirectory, "'{}' is not a directory", name);
  }
  // A version is reached without passing through those directories.
  for (const client::Attributes& directory : above) {
    if ((directory.mode & S_IXOTH) != 0) continue;
    const bool group_enters =
        (directory.mode & S_IXGRP) != 0 && directory.gid == here.attributes.gid;
    here.attributes.mode &= ~static_cast<uint32_t>(group_enters ? S_IRWXO : S_IRWXO | S_IRWXG);
  }
  return here;
}

Status Source::WithContent(const Item& file, const Use& use) {
  Status used = UseContent(file.node.content(), use);
  if (!used && !Cancelled()) {
    Item current = file;
    PCACHE_TRY(Update(current));
    const pb::Content& content = current.node.content();
    if (content.SerializeAsString() != file.node.content().SerializeAsString()) {
      used = UseContent(content, use);
    }
  }
  if (used) return used;
  if (Is(used, Code::kStale)) return Blame(file.path, "changed or vanished");
  return Wrap(std::move(used).error(), file.path);
}

Status Source::Update(Item& file) {
  pb::LookupRequest request;
  request.mutable_directory()->set_ino(file.node.parent());
  request.set_name(std::string(LastName(file.path)));
  const auto reply = master_.Call(rpc::kLookup, request);
  if (Is(reply, Code::kStale) || (reply && !reply->has_node())) return Blame(file.path, "vanished");
  if (!reply) return Wrap(reply.error(), file.path);

  // A file that was written in several blobs gets a new stamp some time after it is persisted.
  const pb::Inode& inode = reply->node().inode();
  const bool merely_persisted = inode.mtime_ns() == file.node.written_ns() &&
                                inode.content().size() == file.node.size() &&
                                !rpc::IsWholeObject(file.node.content());
  if (!S_ISREG(inode.traits().mode()) ||
      (StampOf(inode.content()) != file.node.stamp() && !merely_persisted)) {
    return Blame(file.path, "changed");
  }
  *file.node.mutable_content() = inode.content();
  return {};
}

std::unexpected<Error> Source::Blame(std::string_view path, std::string_view what) {
  context_.tally.AddFailure(ChildPath(context_.job.first_path(), path),
                            {Code::kStale, fmt::format("it {} while being folded", what)});
  return Fail(Code::kStale, "run the command again once nothing is changing it");
}

Status Source::UseContent(const pb::Content& content, const Use& use) {
  client::Reader reader(context_.client.worker(), read_ahead_bytes_, /*background=*/true);
  const ExtentMap extents = rpc::ExtentsOf(content);
  return use(content, [&](uint64_t offset, ByteBuffer out) -> Status {
    if (out.empty()) return {};
    const auto plan = reader.Prepare({extents, content, content.size()}, {offset, out.size()});
    PCACHE_TRY(reader.Read(plan, out));
    return {};
  });
}

Result<pb::FoldPlace> Measure(const pb::Content& content, const Source::Read& read) {
  pb::FoldPlace place;
  place.set_stamp(StampOf(content));
  place.set_size(content.size());
  Digester digester;
  std::string buffer(std::min(content.size(), dataset::kPieceBytes), '\0');
  for (uint64_t offset = 0; offset < content.size(); offset += buffer.size()) {
    if (Cancelled()) return Fail(Code::kInterrupted, "interrupted");
    const ByteBuffer piece =
        AsBuffer(buffer).first(std::min(buffer.size(), content.size() - offset));
    PCACHE_TRY(read(offset, piece));
    digester.Add(piece);
    place.add_pieces(dataset::HashOfPiece(piece));
  }
  place.set_digest(digester.Finish());
  return place;
}

}  // namespace pcache::jobs::fold
