#include <map>

#include "base/cancel.h"
#include "base/hash.h"
#include "fuzz/mutation.h"
#include "fuzz/targets.h"
#include "master/listing/packing.h"
#include "master/listing/page.h"
#include "master/listing/sidecar.h"
#include "rpc/content.h"
#include "rpc/master_methods.h"
#include "rpc/upkeep_methods.h"
#include "support/test_node.h"

namespace pcache::fuzz {
namespace {

using testing::Must;

constexpr std::string_view kMagicOfPages = "\x01";
constexpr std::string_view kMagicOfSidecars = "PCSIDE\x01";

// Damage to a packed record rarely gets past its checksum, so a good message is packed first.
template <typename Message>
std::string PackedIfParses(std::string_view magic, std::string_view input) {
  Message message;
  return message.ParseFromString(std::string(input)) ? master::Pack(magic, message)
                                                     : std::string(input);
}

// A page that opens can be read, and written again as it was.
void FuzzPage(std::string_view input) {
  const auto page = master::Page::Decode(PackedIfParses<pb::ListingPage>(kMagicOfPages, input));
  if (!page) return;
  master::PageWriter writer;
  for (int i = 0; i < (*page)->count(); ++i) {
    const master::Listed listed = (*page)->At(i);
    PCACHE_CHECK((*page)->LowerBound(listed.name) <= (*page)->count());
    if (const auto inode = master::Unfold({}, {}, listed)) {
      std::ignore = rpc::ExtentsOf(inode->content());
    }
    writer.Add(listed);
  }
  const auto again = Must(master::Page::Decode(writer.Finish()));
  PCACHE_CHECK(again->count() == (*page)->count());
  for (int i = 0; i < again->count(); ++i) PCACHE_CHECK(again->At(i) == (*page)->At(i));
}

std::vector<std::string> PageExamples() {
  pb::ListingExtra extra;
  extra.mutable_traits()->set_mode(S_IFREG | 0600);
  for (const uint64_t offset : {0, 10}) {
    *extra.mutable_content()->add_extents() = rpc::ToWire({offset, 5, {1, 2}, offset, false});
  }
  master::PageWriter writer;
  writer.Add({.name = "a", .type = S_IFREG, .size = 15, .version = "v1", .mtime_ns = 9});
  writer.Add({.name = "b", .type = S_IFREG, .size = 15, .extra = extra.SerializeAsString()});
  writer.Add({.name = "c", .type = S_IFDIR, .birth = 3, .ino = 77});
  const std::string stored = writer.Finish();
  pb::ListingPage columns;
  Must(master::Unpack(kMagicOfPages, stored, columns));
  return {columns.SerializeAsString(), stored};
}

// Any of these calls may fail. None may crash, or go on for ever.
void UseTree(client::Client& client, const client::NodeRef& directory, int depth) {
  const auto page = client.ReadDirectory(directory, "", /*with_state=*/true);
  if (!page) return;
  for (const client::Node& node : page->nodes) {
    std::ignore = client.Lookup(directory, node.ref.name);
    std::ignore = client.ListXattrs(node.ref);
    std::ignore = client.ReadLink(node.ref);
    std::ignore = client.GetBacklog(node.ref, {});
    std::ignore = client.TestLock(node.ref.ino, {.type = client::FileLock::Type::kShared});
    if (node.is_directory() && depth < 3) UseTree(client, node.ref, depth + 1);
    if (const auto file = client.Open(node.ref, client::Access::kReadWrite)) {
      std::array<std::byte, 64> bytes{};
      std::ignore = (*file)->Read(0, bytes);
      std::ignore = (*file)->Seek(1, /*data=*/false);
      std::ignore = (*file)->Truncate(3);
    }
    std::ignore = client.SetAttributes(node.ref, {.mode = 0700});
    std::ignore = client.Rename(directory, node.ref.name, client.root(), "moved", false);
    std::ignore = node.is_directory() ? client.RemoveDirectory(client.root(), "moved")
                                      : client.Unlink(client.root(), "moved");
  }
}

void UseQueues(client::LinkClient& client) {
  rpc::Channel& master = client.master();
  pb::MasterStatusRequest status;
  status.set_measure_store(true);
  std::ignore = master.Call(rpc::kMasterStatus, status);
  std::ignore = master.Call(rpc::kListDirtyFiles, {});
  std::ignore = master.Call(rpc::kCollect, {});
  const pb::ListWorkReply due = master.Call(rpc::kListWork, {}).value_or(pb::ListWorkReply());
  for (const std::string& key : due.keys()) {
    pb::BeginWorkRequest begin;
    begin.set_lease(client.lease());
    begin.set_key(key);
    std::ignore = master.Call(rpc::kBeginWork, begin);
  }
}

// A node with something in most tables of its store, which can be put back as it was.
class StoredWorld {
 public:
  using Records = std::map<std::string, std::string>;

  StoredWorld() {
    for (const char* key : {"cold", "d/found", "d/changed", "d/gone", "old/inner"}) {
      node.PutInOrigin(key, "bytes from the origin");
    }
    node.Start();
    client::Client& client = node.client();
    const client::NodeRef root = client.root();
    const client::NodeRef d = Must(client.Lookup(root, "d")).ref;
    for (const auto& directory : {root, d}) Must(client.ReadDirectory(directory, "", false));
    Must(client.Create(root, "link", {.mode = S_IFLNK | 0777, .link_target = "d/found"}));
    Must(client.Unlink(d, "gone"));
    Must(client.Rename(root, "old", d, "new", false));
    const client::NodeRef changed = Must(client.Lookup(d, "changed")).ref;
    Must(Must(client.Open(changed, client::Access::kReadWrite))->Write(5, AsBytes("new")));
    Must(client.SetXattr(changed, "user.a", "b", client::XattrMode::kSet));
    Must(client.HardLink(changed, root, "second name"));
    Must(client.SetLock(changed.ino, {.type = client::FileLock::Type::kExclusive}, false));
    records = Present();
    node.Stop();
  }

  void Run(const Records& wanted) {
    store::Commit commit;
    for (const auto& [key, value] : Present()) {
      if (!wanted.contains(key)) commit.mutations.push_back({key, std::nullopt});
    }
    for (const auto& [key, value] : wanted) commit.mutations.push_back({key, value});
    for (size_t at = 0; at < commit.mutations.size(); at += store::kMaxCommitOperations) {
      const auto some = std::span(commit.mutations).subspan(at);
      const auto end = some.begin() + std::min(some.size(), store::kMaxCommitOperations);
      Must(node.store->Apply({.mutations = {some.begin(), end}}));
    }

    const Instant deadline = Now() + 60s;
    const CancelScope scope([deadline] { return Now() > deadline; });
    if (Starts()) {
      UseQueues(node.client());
      UseTree(node.client(), node.client().root(), 0);
      UseQueues(node.client());
    }
    node.Stop();
    PCACHE_CHECK(!Cancelled());
  }

  testing::TestNode node;
  Records records;

 private:
  bool Starts() {
    try {
      node.Start();
      return true;
    } catch (const std::runtime_error&) {  // From Must: a store may be refused.
      return false;
    }
  }

  [[nodiscard]] Records Present() const {
    Records present;
    for (store::Record& record : Must(Must(node.store->Read())->Scan("", "\xff", 100'000))) {
      present.emplace(std::move(record.key), std::move(record.value));
    }
    return present;
  }
};

// The records hold ids that differ from run to run, so the input is only the seed of the damage.
void FuzzStore(std::string_view input) {
  static StoredWorld world;
  std::mt19937_64 random(Hash64(input));
  StoredWorld::Records damaged = world.records;
  for (uint64_t changes = 1 + (random() % 6); changes > 0; --changes) {
    const auto record = std::next(damaged.begin(), static_cast<int>(random() % damaged.size()));
    if (random() % 8 == 0) {
      damaged.erase(record);
    } else {
      record->second = Mutate(record->second, random);
    }
  }
  world.Run(damaged);
}

std::vector<std::string> StoreExamples() { return {"any bytes will do for a seed"}; }

// Anyone who can write to the bucket can write a sidecar.
void FuzzSidecar(std::string_view input) {
  static StoredWorld world;
  const std::string packed = PackedIfParses<pb::Sidecar>(kMagicOfSidecars, input);
  for (const char* prefix : {"", "d/"})
    world.node.PutInOrigin(master::SidecarObject(prefix), packed);
  world.Run({});
}

std::vector<std::string> SidecarExamples() {
  pb::Sidecar sidecar;
  for (const auto& [name, type] : std::map<std::string, uint32_t>{{".", S_IFDIR},
                                                                  {"d", S_IFDIR},
                                                                  {"cold", S_IFREG},
                                                                  {"link", S_IFLNK},
                                                                  {"pipe", S_IFIFO}}) {
    pb::Sidecar::Item& item = *sidecar.add_items();
    item.set_name(name);
    item.set_mtime_ns(5);
    item.mutable_traits()->set_mode(type | 0750);
    item.mutable_traits()->add_xattrs()->set_name("user.a");
  }
  return {sidecar.SerializeAsString(), master::Pack(kMagicOfSidecars, sidecar)};
}

}  // namespace

std::vector<Target> MasterTargets() {
  return {{"page", FuzzPage, PageExamples, 5000},
          {"sidecar", FuzzSidecar, SidecarExamples, 30},
          {"store", FuzzStore, StoreExamples, 30, /*repeatable=*/false}};
}

}  // namespace pcache::fuzz
