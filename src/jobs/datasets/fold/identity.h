#pragma once

#include <memory>
#include <string>

#include "base/bytes.h"
#include "proto/inode.pb.h"

struct evp_md_ctx_st;

// The two ways in which a fold knows that it has met some bytes before. Both are stored.
namespace pcache::jobs::fold {

inline constexpr size_t kIdentityBytes = 16;

// Equal stamps mean equal bytes, since a stamp stands for ranges of blobs, which never change. It
// outlasts a rename, and usually an upload; unequal stamps say nothing.
[[nodiscard]] std::string StampOf(const pb::Content& content);

// The first half of a SHA-256. The manifest's own hashes are good for finding damage, but are too
// short and too easily steered to prove that two files are the same.
class Digester {
 public:
  Digester();

  void Add(ByteView bytes);
  [[nodiscard]] std::string Finish();

 private:
  std::unique_ptr<evp_md_ctx_st, void (*)(evp_md_ctx_st*)> context_;
};

}  // namespace pcache::jobs::fold
