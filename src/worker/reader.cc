#include "worker/reader.h"

#include <algorithm>

#include "base/cancel.h"
#include "base/hash.h"

namespace pcache::worker {
namespace {

// How often fetched bytes may vanish before they are read, until the reader goes past the cache.
constexpr int kFruitlessFetches = 2;
constexpr Duration kFirstOriginPause = 50ms;
constexpr Duration kLongestOriginPause = 2s;

}  // namespace

Use UseOf(const pb::ReadBlobRequest& request) {
  if (request.background()) return Use::kUpload;
  return request.new_use() ? Use::kOpening : Use::kContinuing;
}

Source SourceOf(BlobId id, const pb::Blob& blob, pb::Reach reach) {
  return {id, blob.size(), blob.link(), blob.key(), blob.version(), reach == pb::UPSTREAM};
}

Result<bool> Reader::Read(BlobId id, const pb::ReadBlobRequest& request, ByteBuffer out) {
  const pb::Blob& blob = request.blob();
  Use use = UseOf(request);

  const Result<size_t> cached = ReadCached(id, request.offset(), out, use);
  const size_t hit = cached.value_or(0);
  if (!request.background()) hit_bytes_ += hit;
  if (hit == out.size()) return false;

  const uint64_t end = request.offset() + out.size();
  const bool fetchable = end <= blob.size() && fetcher_.CanFetch(id, blob);
  if (!cached && (!fetchable || Is(cached, Code::kInterrupted))) {
    return std::unexpected(cached.error());
  }
  if (!fetchable && blob.key().empty()) {
    return Fail(Code::kNotCached, "byte {} of blob {} is neither cached nor in the origin",
                request.offset() + hit, id.hex());
  }
  if (!fetchable) {
    return Fail(Code::kInvalid, "cannot read {} bytes at {} of {}, which has {}", out.size(),
                request.offset(), blob.key(), blob.size());
  }
  if (!request.background()) miss_bytes_ += out.size() - hit;
  const auto source = std::make_shared<Source>(SourceOf(id, blob, request.reach()));
  if (request.hops() > 0) source->max_hops = request.hops();
  source->wanted_end = end + std::min(request.ahead(), blob.size() - end);
  PCACHE_TRY(ReadMissing(source, request.offset() + hit, out.subspan(hit), use));
  return true;
}

Status Reader::ReadIfCached(BlobId id, uint64_t offset, ByteBuffer out, Use use) {
  const size_t hit = PCACHE_TRY(ReadCached(id, offset, out, use));
  if (hit < out.size())
    return Fail(Code::kNotCached, "byte {} of blob {} is not here", offset + hit, id.hex());
  if (use != Use::kUpload) hit_bytes_ += hit;
  return {};
}

std::optional<rpc::Excerpt> Reader::FindExcerpt(BlobId id, ByteRange range, Use use) {
  // Chunks that were counted here, and again by the read that follows a refusal, would seem reused.
  const bool one_chunk = ChunkOf(range.offset) == ChunkOf(range.end() - 1);
  if (!one_chunk && !JoinExcerpts(id, range, Use::kBackground)) return std::nullopt;
  std::optional<rpc::Excerpt> excerpt = JoinExcerpts(id, range, use);
  if (excerpt && use != Use::kUpload) hit_bytes_ += range.length;
  return excerpt;
}

std::optional<rpc::Excerpt> Reader::JoinExcerpts(BlobId id, ByteRange range, Use use) {
  rpc::Excerpt whole{.range = range};
  for (uint64_t next = range.offset; next < range.end();) {
    const uint64_t end = std::min(range.end(), RoundUp(next + 1, kChunkBytes));
    rpc::Excerpt part;
    const Volume::Hit hit = cache_.FindExcerpt(id, {next, end - next}, use, part);
    if (hit.window_moved) fetcher_.Resume();
    if (hit.bytes == 0 || (whole.file && whole.file != part.file)) return std::nullopt;
    if (use == Use::kOpening) use = Use::kContinuing;
    whole.file = std::move(part.file);
    whole.crc = JoinCrc32c(whole.crc, part.crc, end - next);
    next = end;
  }
  return whole;
}

void Reader::ReadUnchecked(std::span<Volume::Wanted> all) {
  cache_.ReadUnchecked(all);
  for (const Volume::Wanted& wanted : all) hit_bytes_ += wanted.hit.bytes;
  if (std::ranges::any_of(all, [](const auto& each) { return each.hit.window_moved; }))
    fetcher_.Resume();
}

Result<size_t> Reader::ReadCached(BlobId id, uint64_t offset, ByteBuffer out, Use& use) {
  size_t done = 0;
  while (done < out.size()) {
    const Volume::Hit hit = PCACHE_TRY(cache_.Read(id, offset + done, out.subspan(done), use));
    if (hit.bytes == 0) break;
    if (hit.window_moved) fetcher_.Resume();
    if (use == Use::kOpening) use = Use::kContinuing;
    done += hit.bytes;
  }
  return done;
}

Status Reader::ReadMissing(const SourcePtr& source, uint64_t offset, ByteBuffer out, Use use) {
  Instant deadline = Now() + origin_patience_;
  bool gave_up = false;
  Error last_trouble{Code::kUnavailable, "the origin did not answer in time"};
  // The origin's own retries, and a flight that hangs, end at the deadline too.
  const CancelScope patience([&] { return gave_up = Now() >= deadline; });
  const auto explain = [&](Error error) {
    return Wrap(std::move(error), "read " + (source->key.empty() ? "from peers" : source->key));
  };
  Duration pause = kFirstOriginPause;
  int fruitless = 0;
  while (!out.empty()) {
    Status fetched;
    if (fruitless >= kFruitlessFetches) {
      fetched = fetcher_.ReadDirect(*source, offset, out);
      if (fetched) return {};
    } else {
      fetched = fetcher_.Demand(source, {offset, out.size()});
    }
    if (Is(fetched, Code::kNotCached) && fruitless < kFruitlessFetches) {
      fruitless = kFruitlessFetches;
      continue;
    }
    if (Is(fetched, Code::kUnavailable)) {
      last_trouble = fetched.error();
      fetched = SleepFor(std::exchange(pause, std::min(2 * pause, kLongestOriginPause)));
      if (fetched) continue;
    }
    if (Is(fetched, Code::kInterrupted) && gave_up) return explain(last_trouble);
    if (!fetched) return explain(std::move(fetched).error());

    const size_t count = ReadCached(source->id, offset, out, use).value_or(0);
    fruitless = count == 0 ? fruitless + 1 : 0;
    if (count > 0) deadline = Now() + origin_patience_;
    offset += count;
    out = out.subspan(count);
  }
  return {};
}

}  // namespace pcache::worker
