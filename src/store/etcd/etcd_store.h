#pragma once

#include <memory>
#include <string>
#include <string_view>

#include "store/store.h"

namespace pcache::store {

struct EtcdOptions {
  std::string url;  // etcd://HOST:PORT[,HOST:PORT...][/PREFIX]
  // Any of the three turns TLS on.
  std::string ca_file;
  std::string certificate_file;
  std::string key_file;
  std::string user;
  std::string password;
  // For a disposable copy of the keys, which answers reads. An earlier copy is deleted.
  std::string scratch_directory;
  uint64_t memory_bytes = 64 * kMiB;
  // The members' --quota-backend-bytes, for those that do not report it.
  uint64_t quota_bytes = 2 * kGiB;
  // How long a call looks for a member that answers.
  Duration patience = 2s;
};

// One spelling for each store. Fails with kInvalid, naming what is wrong.
[[nodiscard]] Result<std::string> CanonicalEtcdUrl(std::string_view url);

// A store that any number of processes share. Commits are durable when they return. Without a
// quorum, calls fail with kUnreachable after about `patience`, and such a commit may yet be
// applied; one that fails in any other way, kInterrupted included, never is. Once etcd is found to
// have been replaced or restored from a backup, reads and commits fail with kCorrupt. From nine
// tenths of the quota, commits that add keys and delete none fail with kNoSpace.
[[nodiscard]] Result<std::unique_ptr<Store>> OpenEtcdStore(const EtcdOptions& options);

}  // namespace pcache::store
