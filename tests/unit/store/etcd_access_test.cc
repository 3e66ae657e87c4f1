#include "store/etcd_cluster.h"
#include "support/results.h"

// gRPC hands OpenSSL's objects between threads in ways that TSan cannot see. Not in tsan.supp,
// where this would hide races in our own use of OpenSSL. The name is TSan's.
// NOLINTNEXTLINE(readability-identifier-naming)
extern "C" [[gnu::visibility("default")]] const char* __tsan_default_suppressions() {
  return "race:libssl.so\nrace:libcrypto.so\n";
}

namespace pcache::store {
namespace {

using testing::EtcdCluster;
using testing::EtcdProcess;
using testing::FailsWith;
using ::testing::HasSubstr;
using testing::Must;

// The message with which opening fails.
std::string EtcdRefusal(EtcdOptions options, Code code) {
  const testing::TempDir scratch;
  options.scratch_directory = scratch.path();
  const auto store = OpenEtcdStore(options);
  EXPECT_TRUE(FailsWith(store, code));
  return store ? "" : store.error().message;
}

// Makes PATH.crt and PATH.key, signed by `issuer` or by themselves.
void MakeCertificate(const std::string& path, const std::string& issuer = "") {
  std::vector<std::string> command{"openssl",
                                   "req",
                                   "-x509",
                                   "-newkey",
                                   "ec",
                                   "-pkeyopt",
                                   "ec_paramgen_curve:P-256",
                                   "-noenc",
                                   "-subj",
                                   "/CN=" + std::filesystem::path(path).filename().string(),
                                   "-keyout",
                                   path + ".key",
                                   "-out",
                                   path + ".crt"};
  if (!issuer.empty()) {
    command.insert(command.end(),
                   {"-CA", issuer + ".crt", "-CAkey", issuer + ".key", "-addext",
                    "subjectAltName=IP:127.0.0.1", "-addext", "basicConstraints=CA:FALSE"});
  }
  testing::RunProgram(command);
}

TEST(EtcdAccess, TlsChecksBothEnds) {
  PCACHE_REQUIRE_ETCD();
  const testing::TempDir directory;
  const auto file = [&](const char* name) { return directory.path() + "/" + name; };
  MakeCertificate(file("ca"));
  MakeCertificate(file("stranger"));
  MakeCertificate(file("server"), file("ca"));
  MakeCertificate(file("client"), file("ca"));
  const EtcdCluster etcd(
      {.members = 1,
       .flags = {"--cert-file=" + file("server.crt"), "--key-file=" + file("server.key"),
                 "--trusted-ca-file=" + file("ca.crt"), "--client-cert-auth"},
       .etcdctl_tls_flags = {"--cacert=" + file("ca.crt"), "--cert=" + file("client.crt"),
                             "--key=" + file("client.key")}});
  const auto with = [&](const char* ca, const char* certificate, const char* key) {
    const auto path = [&](const char* name) { return name == nullptr ? "" : file(name); };
    return EtcdOptions{etcd.Url(), path(ca), path(certificate), path(key)};
  };

  EtcdOptions right = with("ca.crt", "client.crt", "client.key");
  right.patience = 20s;
  const EtcdProcess process(right);
  process.Put("k", "v");
  EXPECT_EQ(process.Get("k"), "v");

  for (EtcdOptions wrong : {with(nullptr, nullptr, nullptr), with("ca.crt", nullptr, nullptr),
                            with("stranger.crt", "client.crt", "client.key"),
                            with("ca.crt", "stranger.crt", "stranger.key")}) {
    wrong.patience = 500ms;
    EXPECT_THAT(EtcdRefusal(wrong, Code::kUnreachable), HasSubstr("TLS"));
  }
  EXPECT_THAT(EtcdRefusal(with("missing", nullptr, nullptr), Code::kNotFound),
              HasSubstr("missing"));
  EXPECT_THAT(EtcdRefusal(with("ca.key", nullptr, nullptr), Code::kInvalid),
              HasSubstr("ca.key holds no PEM certificate"));
  EXPECT_THAT(EtcdRefusal(with("ca.crt", "client.crt", nullptr), Code::kInvalid),
              HasSubstr("give both"));
  EXPECT_THAT(EtcdRefusal(with("ca.crt", "client.crt", "client.crt"), Code::kInvalid),
              HasSubstr("no PEM private key"));
  EXPECT_THAT(EtcdRefusal(with("ca.crt", "client.crt", "server.key"), Code::kInvalid),
              HasSubstr("is not the key of"));
}

TEST(EtcdAccess, AUserLogsInAgainWheneverItsTokenLapses) {
  PCACHE_REQUIRE_ETCD();
  EtcdCluster etcd({.members = 1, .flags = {"--bcrypt-cost=4"}});
  etcd.Control({"user", "add", "root:root-secret"});
  etcd.Control({"user", "grant-role", "root", "root"});
  etcd.Control({"user", "add", "cache:cache-secret"});
  etcd.Control({"role", "add", "cache"});
  etcd.Control({"role", "grant-permission", "cache", "--prefix", "readwrite", "/pcache/"});
  etcd.Control({"user", "grant-role", "cache", "cache"});
  const EtcdOptions right{
      .url = etcd.Url(), .user = "cache", .password = "cache-secret", .patience = 20s};
  const EtcdProcess early(right);
  early.Put("k", "before it was needed");
  etcd.Control({"auth", "enable"});
  early.Put("k", "logged in");
  const EtcdProcess process(right);
  EXPECT_EQ(process.Get("k"), "logged in");
  Must(process->Apply({.mutations = {{"k", std::nullopt}}}));

  // Both of these end the user's tokens.
  etcd.Control({"--user=root:root-secret", "user", "add", "another:secret"});
  process.Put("k", "after a change of users");
  etcd.Kill(0);
  etcd.Start(0);
  EXPECT_EQ(early.Get("k"), "after a change of users");
  process.Put("k", "after a restart");
  EXPECT_EQ(early.Get("k"), "after a restart");

  // So small a quota asks for a defragmentation, which takes the root role.
  EtcdOptions cramped = right;
  cramped.quota_bytes = kKiB;
  Must(EtcdProcess(cramped)->Maintain());

  EtcdOptions wrong = right;
  wrong.password = "wrong-secret";
  EXPECT_THAT(EtcdRefusal(wrong, Code::kDenied),
              AllOf(HasSubstr("'cache' or its password"), Not(HasSubstr("wrong-secret"))));
  EXPECT_THAT(EtcdRefusal({.url = etcd.Url(), .patience = 20s}, Code::kDenied),
              HasSubstr("wants a user"));
  EtcdOptions trespassing = right;
  trespassing.url = etcd.Url("theirs");
  EXPECT_THAT(EtcdRefusal(trespassing, Code::kDenied),
              HasSubstr("readwrite on the prefix /theirs/"));
}

TEST(EtcdAccess, ADeadAddressIsNamed) {
  PCACHE_REQUIRE_ETCD();
  EtcdCluster etcd({.members = 1});
  etcd.Kill(0);
  EXPECT_THAT(EtcdRefusal({.url = etcd.Url(), .patience = 500ms}, Code::kUnreachable),
              AllOf(HasSubstr(etcd.UrlOf(0)), HasSubstr("check the addresses")));
}

}  // namespace
}  // namespace pcache::store
