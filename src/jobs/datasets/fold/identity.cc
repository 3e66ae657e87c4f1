#include "jobs/datasets/fold/identity.h"

#include <openssl/evp.h>

#include "base/result.h"
#include "rpc/content.h"

namespace pcache::jobs::fold {

std::string StampOf(const pb::Content& content) {
  // Whether bytes are dirty makes no difference, and neither may the cuts between clean and dirty.
  ExtentMap extents;
  for (const pb::Extent& wire : content.extents()) {
    Extent extent = rpc::FromWire(wire);
    extent.dirty = false;
    extents.Overlay(extent);
  }
  Digester digester;
  digester.Add(AsBytes(BigEndian(content.size())));
  for (const Extent& extent : extents.All()) {
    digester.Add(AsBytes(BigEndian(extent.offset) + BigEndian(extent.length) + extent.blob.bytes() +
                         BigEndian(extent.blob_offset)));
  }
  return digester.Finish();
}

Digester::Digester() : context_(EVP_MD_CTX_new(), EVP_MD_CTX_free) {
  // Fetched once, since doing so takes a lock and costs more than hashing a small file.
  static const EVP_MD* const kSha256 = EVP_MD_fetch(nullptr, "SHA256", nullptr);
  PCACHE_CHECK(context_ && EVP_DigestInit_ex(context_.get(), kSha256, nullptr) == 1);
}

void Digester::Add(ByteView bytes) {
  PCACHE_CHECK(EVP_DigestUpdate(context_.get(), bytes.data(), bytes.size()) == 1);
}

std::string Digester::Finish() {
  std::string digest(EVP_MAX_MD_SIZE, '\0');
  auto* octets = reinterpret_cast<unsigned char*>(digest.data());
  PCACHE_CHECK(EVP_DigestFinal_ex(context_.get(), octets, nullptr) == 1);
  return digest.substr(0, kIdentityBytes);
}

}  // namespace pcache::jobs::fold
