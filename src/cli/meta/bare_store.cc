#include "cli/meta/bare_store.h"

#include <unistd.h>

#include <cerrno>
#include <cstdlib>
#include <filesystem>

#include "cli/etcd_flags.h"
#include "connect/mount_table.h"
#include "store/rocks_store.h"

namespace pcache::cli {
namespace {

constexpr uint64_t kBareStoreMemoryBytes = 128 * kMiB;

}  // namespace

std::vector<Flag> BareStoreFlags() {
  std::vector<Flag> flags = {{"state", Flag::Kind::kPath, "DIR",
                              "The state directory of a mount or a server that is stopped"},
                             {"store", Flag::Kind::kText, "URL", "Or etcd://HOST:PORT,..."}};
  for (const Flag& flag : EtcdFlags()) flags.push_back(flag);
  return flags;
}

Result<std::unique_ptr<BareStore>> BareStore::Open(const Arguments& arguments,
                                                   std::optional<connect::StateKind> kind) {
  if (arguments.Has("state") == arguments.Has("store"))
    return Fail(Code::kInvalid, "give either --state or --store");
  const connect::MountTable table = PCACHE_TRY(connect::MountTable::Read());
  std::unique_ptr<BareStore> bare(new BareStore());
  PCACHE_TRY(PlanEtcd(arguments, table, bare->etcd_));
  if (!arguments.Has("state")) return bare;
  const std::string path = PCACHE_TRY(table.Resolve(arguments.Text("state")));
  if (!kind && access(connect::StorePath(path).c_str(), F_OK) == 0)
    kind = connect::KindOfState(path);
  if (!kind)
    return Fail(Code::kNotFound, "{} is not a state directory with an embedded store", path);
  bare->state_ = PCACHE_TRY(StateDirectory::Lock(path, *kind));
  return bare;
}

BareStore::~BareStore() {
  stores_.clear();
  std::error_code ignored;
  if (!scratch_.empty()) std::filesystem::remove_all(scratch_, ignored);
}

Result<std::shared_ptr<store::Store>> BareStore::Find(const std::string& url) {
  store::EtcdOptions options = etcd_;
  if (!url.empty()) options.url = url;
  std::shared_ptr<store::Store>& found = stores_[options.url];
  if (found) return found;
  if (options.url.empty()) {
    return found = PCACHE_TRY(
               store::OpenRocksStore(connect::StorePath(state_->path()), kBareStoreMemoryBytes));
  }
  if (scratch_.empty()) {
    std::error_code ignored;
    std::string scratch = std::filesystem::temp_directory_path(ignored) / "pcache-XXXXXX";
    if (mkdtemp(scratch.data()) == nullptr) return FailErrno(errno, "cannot make " + scratch);
    scratch_ = scratch;
  }
  options.scratch_directory = fmt::format("{}/{}", scratch_, stores_.size());
  return found = PCACHE_TRY(store::OpenEtcdStore(options));
}

std::string BareStore::name() const {
  return state_ ? connect::StorePath(state_->path()) : etcd_.url;
}

}  // namespace pcache::cli
