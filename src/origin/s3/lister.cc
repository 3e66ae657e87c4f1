#include "origin/s3/lister.h"

#include <algorithm>

#include "base/limits.h"
#include "base/log.h"

namespace pcache::origin::s3 {
namespace {

constexpr size_t kMaxPageEntries = 1000;
// Our tokens start with the version of the call that they continue.
constexpr char kV1Token = '1';
constexpr char kV2Token = '2';

Result<Reply> FetchListing(Bucket& bucket, Call call, Listing& listing) {
  call.accept = [&listing, prefix = call.query["prefix"]](const Reply& reply) -> Status {
    listing = PCACHE_TRY(ParseListing(reply.body));
    const auto inside = [&](const std::string& key) { return key.starts_with(prefix); };
    if (!std::ranges::all_of(listing.objects, inside, &Object::key) ||
        !std::ranges::all_of(listing.prefixes, inside)) {
      return Fail(Code::kUnavailable, "the listing has keys from outside its prefix");
    }
    return {};
  };
  return bucket.Send(std::move(call));
}

std::string LastEntry(const Listing& listing) {
  return std::max(listing.objects.empty() ? "" : listing.objects.back().key,
                  listing.prefixes.empty() ? "" : listing.prefixes.back());
}

std::unexpected<Error> ListingIsStuck() {
  return Fail(Code::kUnavailable, "the service cut the listing short and gave no way to go on");
}

}  // namespace

Result<ListPage> Lister::List(const ListRequest& request, Call base) {
  const std::string prefix = bucket_.StoredKey(request.prefix);
  if (prefix.size() > kMaxKeyBytes) return ListPage{};
  base.query = {{"delimiter", "/"},
                {"max-keys", std::to_string(std::clamp<size_t>(request.limit, 1, kMaxPageEntries))},
                {"prefix", prefix}};
  const bool first = request.token.empty();
  const std::string position = first ? "" : request.token.substr(1);
  if (first ? !has_v2_ : request.token.front() == kV1Token)
    return ListV1(std::move(base), position);

  if (auto page = PCACHE_TRY(ListV2(base, position))) return *std::move(page);
  ListPage page = PCACHE_TRY(ListV1(std::move(base), ""));
  if (has_v2_.exchange(false)) {
    LogInfo("the bucket {} has no ListObjectsV2; using ListObjects", bucket_.settings().bucket);
  }
  return page;
}

Result<std::optional<ListPage>> Lister::ListV2(Call call, const std::string& token) {
  call.query["list-type"] = "2";
  call.query["encoding-type"] = "url";
  if (!token.empty()) call.query["continuation-token"] = token;
  Listing listing;
  const Reply reply = PCACHE_TRY(FetchListing(bucket_, std::move(call), listing));
  // A service that ignores list-type answers as version 1, with no token.
  const bool no_token = listing.truncated && listing.continuation_token.empty();
  if (token.empty() && (reply.unsupported() || no_token)) return std::nullopt;
  if (!reply.ok()) return bucket_.Refusal(reply);
  if (!listing.truncated) return ToPage(std::move(listing), "");
  if (no_token || listing.continuation_token == token) return ListingIsStuck();
  std::string next = kV2Token + listing.continuation_token;
  return ToPage(std::move(listing), std::move(next));
}

// Asks for no URL encoding: services disagree on whether it covers the marker, and a wrong guess
// skips keys or loops.
Result<ListPage> Lister::ListV1(Call call, const std::string& marker) {
  if (!marker.empty()) call.query["marker"] = marker;
  Listing listing;
  const Reply reply = PCACHE_TRY(FetchListing(bucket_, std::move(call), listing));
  if (!reply.ok()) return bucket_.Refusal(reply);
  if (!listing.truncated) return ToPage(std::move(listing), "");
  const std::string next = aws::FirstSet({listing.next_marker, LastEntry(listing)});
  if (next.empty() || next == marker) return ListingIsStuck();
  return ToPage(std::move(listing), kV1Token + next);
}

ListPage Lister::ToPage(Listing listing, std::string next_token) const {
  for (Object& object : listing.objects) object.key = bucket_.OriginKey(object.key);
  for (std::string& prefix : listing.prefixes) prefix = bucket_.OriginKey(prefix);
  return {.objects = std::move(listing.objects),
          .prefixes = std::move(listing.prefixes),
          .next_token = std::move(next_token)};
}

}  // namespace pcache::origin::s3
