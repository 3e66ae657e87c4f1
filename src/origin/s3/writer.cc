#include "origin/s3/writer.h"

#include "base/limits.h"
#include "origin/s3/multipart.h"

namespace pcache::origin::s3 {
namespace {

// Enough to fall back from copying parts to copying whole, and from that to sending the bytes.
constexpr int kStoreTries = 3;

Stored SendWhole(WritePath& path, const Upload& upload, http::Headers metadata) {
  Call call{.method = "PUT",
            .key = upload.key,
            .headers = std::move(metadata),
            .stall_timeout = kUploadStall};
  Payload payload(path.memory, upload, {.offset = 0, .length = upload.size});
  PCACHE_TRY(payload.AttachTo(call));
  const Reply reply = PCACHE_TRY(path.guard.Send(Change::kPut, std::move(call), upload.replaces));
  return Conclude(path.bucket, upload, reply, reply.header("etag"));
}

Stored CopyWhole(WritePath& path, const Bucket& source, const Upload& upload,
                 http::Headers metadata) {
  metadata.merge(CopySourceHeaders(source, upload.base));
  metadata["x-amz-metadata-directive"] = "REPLACE";
  std::string etag;
  Call call{.method = "PUT",
            .key = upload.key,
            .headers = std::move(metadata),
            .stall_timeout = kCopyStall,
            .accept = [&](const Reply& reply) -> Status {
              etag = PCACHE_TRY(ParseField(reply.body, "CopyObjectResult", "ETag"));
              return {};
            }};
  const Reply reply = PCACHE_TRY(path.guard.Send(Change::kCopy, std::move(call), upload.replaces));
  // A failed precondition may be the source's or the target's. The next try looks at both.
  if (reply.precondition_failed() || reply.no_such_key() || reply.unsupported() ||
      reply.error.code == "EntityTooLarge") {
    return std::nullopt;
  }
  return Conclude(path.bucket, upload, reply, etag);
}

Stored TryToStore(WritePath& path, Bucket& source, const Upload& upload, bool may_copy) {
  const bool identical = upload.size > 0 && upload.size == upload.base.size &&
                         upload.unchanged == std::vector{ByteRange{.length = upload.size}};
  const bool multipart = upload.size > kPartBytes;
  may_copy =
      may_copy && (identical || (multipart && path.copies_parts && !upload.unchanged.empty()));

  http::Headers metadata;
  if (may_copy) {
    auto described = InspectBase(source, upload.base);
    may_copy = !Is(described, Code::kStale);
    // Metadata may describe the bytes (a checksum, an encoding), so only the same bytes keep it.
    if (may_copy) metadata = PCACHE_TRY(std::move(described));
    if (!identical) metadata.clear();
  }
  if (!upload.write_id.empty()) metadata.emplace(kWriteIdHeader, http::Escape(upload.write_id));

  if (may_copy && identical && (upload.size <= kCopyBytes || !path.copies_parts)) {
    return CopyWhole(path, source, upload, std::move(metadata));
  }
  if (!multipart) return SendWhole(path, upload, std::move(metadata));
  const std::vector<Part> parts =
      PlanParts(upload.size, may_copy ? upload.unchanged : std::span<const ByteRange>(),
                path.bucket.settings().provider.needs_equal_parts);
  return StoreInParts(path, source, upload, parts, std::move(metadata));
}

// The object, if an attempt whose reply was lost has stored it after all.
Stored FindOwnWrite(Bucket& bucket, const Upload& upload) {
  if (upload.write_id.empty()) return std::nullopt;
  auto found = bucket.Head(upload.key);
  if (Is(found, Code::kNotFound)) return std::nullopt;
  Object object = PCACHE_TRY(std::move(found));
  if (object.write_id != upload.write_id || object.size != upload.size) return std::nullopt;
  return object;
}

}  // namespace

Result<Object> PutObject(WritePath& path, Bucket& source, const Upload& upload) {
  const size_t key_bytes = path.bucket.StoredKey(upload.key).size();
  // The top of a bucket needs no marker, and a PUT there would be CreateBucket.
  if (key_bytes == 0) return Object{};
  if (key_bytes > kMaxKeyBytes) {
    return Fail(Code::kNameTooLong, "the key is longer than {} bytes; shorten the path",
                kMaxKeyBytes);
  }
  if (upload.size > kMaxObjectBytes) return Fail(Code::kTooLarge, "it is too large for S3");
  PCACHE_TRY(path.guard.ProbeOnce());

  for (int tries = 1; tries <= kStoreTries; ++tries) {
    Stored stored = TryToStore(path, source, upload, /*may_copy=*/tries < kStoreTries);
    if (stored ? !stored->has_value() : Is(stored, Code::kConflict) || Is(stored, Code::kStale)) {
      if (auto own = PCACHE_TRY(FindOwnWrite(path.bucket, upload))) return *std::move(own);
    }
    if (auto object = PCACHE_TRY(std::move(stored))) return *std::move(object);
  }
  return Fail(Code::kUnavailable, "other clients kept changing it or aborting the upload");
}

Status DeleteObject(WritePath& path, std::string_view key, const Precondition& version) {
  const size_t key_bytes = path.bucket.StoredKey(key).size();
  // With no key this would be DeleteBucket.
  if (key_bytes == 0 || key_bytes > kMaxKeyBytes) return {};
  auto sent =
      path.guard.Send(Change::kDelete, {.method = "DELETE", .key = std::string(key)}, version);
  if (!Is(sent, Code::kConflict)) {
    const Reply reply = PCACHE_TRY(std::move(sent));
    if (reply.ok() || reply.no_such_key()) return {};
    if (!reply.precondition_failed()) return path.bucket.Refusal(reply);
  }
  // Not having that version is fine if it has none.
  return path.guard.Check(key, "");
}

}  // namespace pcache::origin::s3
