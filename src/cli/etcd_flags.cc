#include "cli/etcd_flags.h"

#include <unistd.h>

#include <cerrno>

#include "base/environment.h"

namespace pcache::cli {
namespace {

constexpr uint64_t kMinEtcdQuotaBytes = kMiB;

Result<std::string> ReadableFile(const Arguments& arguments, const connect::MountTable& table,
                                 std::string_view flag) {
  if (!arguments.Has(flag)) return "";
  std::string path = PCACHE_TRY(table.Resolve(arguments.Text(flag), /*follow=*/false));
  if (access(path.c_str(), R_OK) == 0) return path;
  return arguments.Refuse(flag, FailErrno(errno, "cannot read it").error().message);
}

}  // namespace

std::vector<Flag> EtcdFlags() {
  using enum Flag::Kind;
  std::vector<Flag> flags = {
      {"etcd-ca", kPath, "FILE", "The authority that signed etcd's certificates"},
      {"etcd-cert", kPath, "FILE", "A client certificate for etcd"},
      {"etcd-key", kPath, "FILE", "Its private key"},
      {"etcd-user", kText, "NAME", "A user of etcd"},
      {"etcd-password-file", kPath, "FILE", "Holds that user's password"},
      {"etcd-quota", kText, "SIZE", "etcd's quota, if it does not report one (2G)"},
  };
  for (Flag& flag : flags) flag.configurable = true;
  return flags;
}

Status PlanEtcd(const Arguments& arguments, const connect::MountTable& table,
                store::EtcdOptions& etcd) {
  if (arguments.Has("store")) {
    const auto url = store::CanonicalEtcdUrl(arguments.Text("store"));
    if (!url) return Wrap(url.error(), "--store");
    etcd.url = *url;
  }
  etcd.ca_file = PCACHE_TRY(ReadableFile(arguments, table, "etcd-ca"));
  etcd.certificate_file = PCACHE_TRY(ReadableFile(arguments, table, "etcd-cert"));
  etcd.key_file = PCACHE_TRY(ReadableFile(arguments, table, "etcd-key"));
  if (etcd.certificate_file.empty() != etcd.key_file.empty()) {
    return Fail(Code::kInvalid, "--etcd-cert and --etcd-key go together");
  }
  if (arguments.Has("etcd-user") != arguments.Has("etcd-password-file")) {
    return Fail(Code::kInvalid, "--etcd-user and --etcd-password-file go together");
  }
  if (arguments.Has("etcd-user")) {
    etcd.user = arguments.Text("etcd-user");
    etcd.password = PCACHE_TRY(ReadWholeFile(arguments.Text("etcd-password-file"), kMiB));
    etcd.password.erase(etcd.password.find_last_not_of("\r\n") + 1);
  }
  etcd.quota_bytes = PCACHE_TRY(arguments.Size("etcd-quota", etcd.quota_bytes));
  if (etcd.quota_bytes >= kMinEtcdQuotaBytes) return {};
  return arguments.Refuse("etcd-quota", "give etcd's --quota-backend-bytes, such as 8G");
}

}  // namespace pcache::cli
