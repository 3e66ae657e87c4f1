#include "connect/mount_table.h"

#include <filesystem>

#include "cli/session.h"
#include "support/results.h"
#include "support/scratch.h"

namespace pcache::cli {
namespace {

using testing::FailsWith;
using testing::Must;

TEST(Mounts, TheDeviceLeadsToAnyStateDirectory) {
  const std::string state = "/var/a b,c\\%41\n\xff";
  EXPECT_EQ(connect::DeviceName(state).find_first_of(" ,\\\n"), std::string::npos);
  const connect::MountTable table(fmt::format(
      "5 1 0:5 / /mnt/my\\040data rw shared:1 - fuse.pcache {} rw\n", connect::DeviceName(state)));
  EXPECT_EQ(table.Holding("/mnt/my data/x").state, state);
  EXPECT_FALSE(table.Holding("/mnt/my database").is_pcache());
}

TEST(Mounts, TheVisibleMountHoldsAPath) {
  const connect::MountTable table(
      "4 1 0:5 /train /bind rw - fuse.pcache pcache:/s rw\n"
      "5 1 0:5 / /mnt rw - fuse.pcache pcache:/s rw\n"
      "6 5 0:6 / /mnt/tmp rw - tmpfs tmpfs rw\n"
      "7 1 0:7 / /top rw - tmpfs tmpfs rw\n"
      "8 7 0:8 / /top rw - ext4 /dev/sdb rw\n");
  EXPECT_EQ(table.Holding("/mnt/tmp/x").type, "tmpfs");
  EXPECT_EQ(table.Holding("/top").type, "ext4");
  ASSERT_EQ(table.PCaches().size(), 1);
  EXPECT_EQ(table.PCaches().front().directory, "/mnt");
  EXPECT_EQ(connect::DisplayPath(table.Holding("/bind"), "/train/a"), "/bind/a");
  EXPECT_EQ(connect::DisplayPath(table.Holding("/bind"), "/val"), "pcache:///val");
}

TEST(Mounts, LinksAreFollowedOnlyOutsideAPCache) {
  const testing::TempDir scratch;
  const std::string top = std::filesystem::canonical(scratch.path());
  std::filesystem::create_directory(top + "/mnt");
  std::filesystem::create_symlink("mnt/d", top + "/link");
  std::filesystem::create_symlink("/elsewhere", top + "/mnt/d");
  std::filesystem::create_symlink("loop", top + "/loop");
  const connect::MountTable table(
      fmt::format("5 1 0:5 / {}/mnt rw - fuse.pcache pcache:/s rw\n", top));

  EXPECT_EQ(Must(table.Resolve(top + "/link/.//x/")), top + "/mnt/d/x");
  EXPECT_EQ(Must(table.Resolve(top + "/link/../..")), top);
  EXPECT_EQ(Must(table.Resolve(top + "/link", /*follow=*/false)), top + "/link");
  EXPECT_TRUE(FailsWith(table.Resolve(top + "/loop"), Code::kLoop));
}

}  // namespace
}  // namespace pcache::cli
