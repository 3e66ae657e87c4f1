#pragma once

#include <cstring>
#include <fstream>
#include <set>
#include <string>

#include "origin/origin.h"
#include "support/results.h"
#include "support/scratch.h"

namespace pcache::testing {

inline origin::Upload UploadOf(std::string key, std::string bytes,
                               origin::Precondition replaces = {}, std::string write_id = "") {
  const auto shared = std::make_shared<const std::string>(std::move(bytes));
  return {.key = std::move(key),
          .size = shared->size(),
          .read =
              [shared](uint64_t offset, ByteBuffer out) {
                PCACHE_CHECK(offset + out.size() <= shared->size());
                std::memcpy(out.data(), shared->data() + offset, out.size());
                return Status();
              },
          .replaces = std::move(replaces),
          .write_id = std::move(write_id)};
}

inline Result<std::string> ReadText(origin::Origin& origin, const origin::Object& object,
                                    ByteRange range) {
  std::string text;
  PCACHE_TRY(origin.Read(object.key, object.version, range, [&](ByteView bytes) {
    text += AsText(bytes);
    return Status();
  }));
  return text;
}

inline std::string ContentOf(origin::Origin& origin, std::string_view key) {
  const origin::Object object = Must(origin.Head(key));
  return Must(ReadText(origin, object, {.length = object.size}));
}

// Every page's objects and prefixes, but for the marker of `prefix` itself.
inline std::multiset<std::string> NamesIn(origin::Origin& origin, const std::string& prefix,
                                          size_t limit = 1000) {
  std::multiset<std::string> names;
  origin::ListRequest request{.prefix = prefix, .limit = limit};
  do {
    const origin::ListPage page = Must(origin.List(request));
    for (const origin::Object& object : page.objects) names.insert(object.key);
    names.insert(page.prefixes.begin(), page.prefixes.end());
    request.token = page.next_token;
  } while (!request.token.empty());
  names.erase(prefix);
  return names;
}

inline void WriteFile(const std::string& path, std::string_view text) {
  std::ofstream(path) << text;
}

template <typename T>
std::string MessageOf(const Result<T>& result) {
  return result ? "it succeeded" : result.error().message;
}

}  // namespace pcache::testing
