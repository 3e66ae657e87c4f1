#include "rpc/grant.h"

#include "base/text.h"
#include "base/written_blob.h"
#include "rpc/content.h"
#include "rpc/credential.h"
#include "support/results.h"

namespace pcache::rpc {
namespace {

using testing::FailsWith;

// From `printf 'purpose\0data' | openssl dgst -sha256 -hmac secret`. Keys that were handed out
// depend on these staying as they are.
TEST(Credential, SignsAndDerivesAsDocumented) {
  EXPECT_EQ(Hex(Sign("secret", "purpose", "data")),
            "780dba8131e48c9660b81ed56fe43fa4a61c64e858b7ccd1f63aa683e63ad948");
  EXPECT_EQ(SecretOfKey("secret", "team-a"), "0c71e04869100d0581cdeff3f3920b0e3cadb22c");
  EXPECT_NE(Sign("secret", "ab", "c"), Sign("secret", "a", "bc"));
}

TEST(Credential, SecretsAreComparedWholeAndNeverRepeat) {
  EXPECT_TRUE(SecretsEqual("abc", "abc"));
  for (const char* other : {"abd", "ab", "abcd", ""}) EXPECT_FALSE(SecretsEqual("abc", other));
  EXPECT_EQ(NewSecret().size(), 64);
  EXPECT_NE(NewSecret(), NewSecret());
  EXPECT_NE(NewAccessKey(), NewAccessKey());
}

class GrantTest : public ::testing::Test {
 public:
  static constexpr int64_t kIssuedNs = 1'700'000'000'000'000'000;
  static constexpr LeaseId kWriter = MakeLease(1, uint64_t{5} << 32);
  static constexpr BlobId kFirst = WrittenBlob(kWriter, 1, 9);
  static constexpr BlobId kSecond = WrittenBlob(kWriter, 2, 9);
  static constexpr BlobId kElsewhere = WrittenBlob(kWriter, 3, 9);

  GrantTest() {
    pb::Blob object;
    object.set_id(BlobId::OfObject(1, "team-a/model", "v1").bytes());
    object.set_size(100);
    object.set_link(1);
    object.set_key("team-a/model");
    object.set_version("v1");
    content = WholeObject(object);
    *content.add_extents() = ToWire({100, 10, kSecond, 0, true});
    *content.add_extents() = ToWire({110, 10, kFirst, 0, true});
    grants.Issue(content);
  }

  const Grants grants{"secret", "team-a", kIssuedNs};
  pb::Content content;
};

TEST_F(GrantTest, OpensEachBlobOfAFileAndNoOther) {
  EXPECT_TRUE(grants.CheckRead(content.base()));
  for (const BlobId blob : AllBlobs(content)) {
    const std::string_view grant = GrantIn(content, blob);
    EXPECT_TRUE(grants.CheckRead(blob, grant));
    EXPECT_TRUE(FailsWith(grants.CheckRead(kElsewhere, grant), Code::kDenied));
    EXPECT_TRUE(FailsWith(grants.CheckLease(kWriter, grant), Code::kDenied));
  }
  EXPECT_EQ(GrantIn(content, kElsewhere), "");
}

TEST_F(GrantTest, CannotFillItsBlobFromAnotherObject) {
  std::vector<pb::Blob> forged(6, content.base());
  forged[0].set_key("team-b/model");
  forged[1].set_version("v2");
  forged[2].set_link(2);
  forged[3].set_size(101);
  forged[4].set_id(kFirst.bytes());
  forged[5].set_key("team-a/modelv");
  forged[5].set_version("1");
  for (const pb::Blob& blob : forged) EXPECT_TRUE(FailsWith(grants.CheckRead(blob), Code::kDenied));
}

TEST_F(GrantTest, OfALeaseOpensWhatThatLeaseWrote) {
  const std::string grant = grants.IssueForLease(kWriter);
  EXPECT_TRUE(grants.CheckLease(kWriter, grant));
  EXPECT_TRUE(grants.CheckRead(kElsewhere, grant));
  EXPECT_TRUE(FailsWith(grants.CheckLease(kWriter + 2, grant), Code::kDenied));
  EXPECT_TRUE(FailsWith(grants.CheckRead(WrittenBlob(kWriter + 2, 1, 9), grant), Code::kDenied));
}

TEST_F(GrantTest, IsForOneKeyInOneClusterUntilItExpires) {
  const int64_t expiry_ns = kIssuedNs + kGrantLifetime.count();
  EXPECT_TRUE(Grants("secret", "team-a", expiry_ns).CheckRead(content.base()));
  for (const Grants& other :
       {Grants("secret", "team-a", expiry_ns + 1), Grants("secret", "team-b", kIssuedNs),
        Grants("another secret", "team-a", kIssuedNs)}) {
    EXPECT_TRUE(FailsWith(other.CheckRead(content.base()), Code::kDenied));
    EXPECT_TRUE(FailsWith(other.CheckRead(kFirst, GrantIn(content, kFirst)), Code::kDenied));
    EXPECT_TRUE(FailsWith(other.CheckLease(kWriter, grants.IssueForLease(kWriter)), Code::kDenied));
  }
}

TEST_F(GrantTest, IsWorthlessIfChangedOrCutShort) {
  const std::string grant(GrantIn(content, kFirst));
  ASSERT_EQ(grant.size(), 24);
  for (size_t at = 0; at < grant.size(); ++at) {
    std::string changed = grant;
    changed[at] ^= 1;
    EXPECT_TRUE(FailsWith(grants.CheckRead(kFirst, changed), Code::kDenied));
    EXPECT_TRUE(FailsWith(grants.CheckRead(kFirst, grant.substr(0, at)), Code::kDenied));
  }
}

}  // namespace
}  // namespace pcache::rpc
