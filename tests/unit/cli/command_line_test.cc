#include "cli/command_line.h"
#include "base/bytes.h"
#include "base/local_files.h"
#include "base/text.h"
#include "cli/commands/commands.h"
#include "cli/daemon/plan.h"
#include "support/results.h"
#include "support/scratch.h"

namespace pcache::cli {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;
using testing::Must;

class CommandLine : public ::testing::Test {
 protected:
  void TearDown() override {
    for (const std::string& name : variables_) unsetenv(name.c_str());
  }

  void SetVariable(const std::string& name, const std::string& value) {
    variables_.push_back(name);
    setenv(name.c_str(), value.c_str(), 1);
  }

  void Configure(std::string_view text) {
    Must(ReplaceFile(scratch_.path() + "/pcache.toml", text));
    SetVariable("PCACHE_CONFIG", scratch_.path() + "/pcache.toml");
  }

  Result<Arguments> Parse(std::vector<std::string> words) {
    return PCACHE_TRY(ParseCommandLine(commands_, std::move(words))).arguments;
  }

  // Of `pcache mount /origin /point FLAGS`, on a machine with /shared on NFS.
  Result<MountPlan> Plan(std::vector<std::string> flags) {
    flags.insert(flags.begin(), {"mount", "/origin", "/point"});
    return PlanMount(PCACHE_TRY(Parse(std::move(flags))),
                     connect::MountTable("1 0 8:1 / / rw - ext4 /dev/sda rw\n"
                                         "2 1 0:9 / /shared rw - nfs4 server:/export rw\n"));
  }

  template <typename T>
  static std::string Refusal(const Result<T>& result) {
    return Is(result, Code::kInvalid) ? result.error().message : "it was not refused";
  }

  testing::TempDir scratch_;
  std::vector<Command> commands_ = AllCommands();
  std::vector<std::string> variables_;
};

TEST_F(CommandLine, OperandsArriveUntouched) {
  EXPECT_THAT(Must(Parse({"rm", "[a,b]", "-rf", "-", "++", "a b", "--", "--json"})).operands,
              ElementsAre("[a,b]", "-", "++", "a b", "--json"));
}

TEST_F(CommandLine, RepeatedFlagsTakeOneValueEach) {
  const Arguments arguments =
      Must(Parse({"mount", "--marker", "[ab]", "src", "--marker=x,y", "dir", "--memory", "1G"}));
  EXPECT_THAT(arguments.Texts("marker"), ElementsAre("[ab]", "x,y"));
  EXPECT_THAT(arguments.operands, ElementsAre("src", "dir"));
}

TEST_F(CommandLine, MisuseIsNamed) {
  EXPECT_THAT(Refusal(Parse({"mout"})), HasSubstr("'mout' is not a command"));
  EXPECT_THAT(Refusal(Parse({"job"})), HasSubstr("ls wait cancel"));
  EXPECT_THAT(Refusal(Parse({"mount", "a"})), HasSubstr("SOURCE DIR"));
  EXPECT_THAT(Refusal(Parse({"umount", "a", "b"})), HasSubstr("'b'"));
  EXPECT_THAT(Refusal(Parse({"ls", "--jsno"})), HasSubstr("--jsno"));
  EXPECT_THAT(Refusal(Parse({"umount", "a", "--timeout"})), HasSubstr("--timeout"));
  EXPECT_THAT(Refusal(Parse({"mount", "a", "b", "--state", ""})), HasSubstr("--state"));
}

TEST_F(CommandLine, EveryCommandHasHelp) {
  for (const Command& command : commands_) {
    std::vector<std::string> words = {"help"};
    for (const std::string_view word : Split(command.name, ' ')) words.emplace_back(word);
    EXPECT_THAT(Must(ParseCommandLine(commands_, words)).help,
                HasSubstr(fmt::format("pcache {} [OPTIONS] {}", command.name, command.operands)));
  }
}

TEST_F(CommandLine, FlagBeatsVariableBeatsFile) {
  Configure("[mount]\nmemory = '1G'\nrefresh = 5\nuid = 7\nread-only = true\nwrite_through = true");
  SetVariable("PCACHE_MEMORY", "3G");
  SetVariable("PCACHE_REFRESH", "9s");
  const pb::NodeSettings node = Must(Plan({"--memory", "4G", "--read-only=false"})).node;
  EXPECT_EQ(node.memory_bytes(), 4 * kGiB);
  EXPECT_EQ(Duration(node.link().refresh_ns()), 9s);
  EXPECT_EQ(node.link().uid(), 7);
  EXPECT_FALSE(node.link().read_only());
  EXPECT_TRUE(node.link().write_through());
}

TEST_F(CommandLine, OnlyDaemonAndConnectionFlagsAreVariables) {
  SetVariable("PCACHE_RECURSIVE", "1");
  SetVariable("PCACHE_CLUSTER", "/point");
  const Arguments arguments = Must(Parse({"rm", "x"}));
  EXPECT_FALSE(arguments.Has("recursive"));
  EXPECT_EQ(arguments.Text("cluster"), "/point");
}

TEST_F(CommandLine, AFileFromWindowsIsReadAndItsPathsStartBesideIt) {
  Configure(
      "\xef\xbb\xbf[mount]\r\ncache-dir = ['disk', '/other']\r\n\r\n[ls]\r\ncluster = '/x'\r\n");
  const Arguments arguments = Must(Parse({"mount", "a", "b"}));
  EXPECT_THAT(arguments.Texts("cache-dir"), ElementsAre(scratch_.path() + "/disk", "/other"));
  EXPECT_FALSE(arguments.Has("cluster"));
}

TEST_F(CommandLine, AWrongFileIsRefusedWithItsLine) {
  const std::vector<std::pair<std::string, std::string>> cases = {
      {"[mount]\nmemroy = '1G'", "line 2: memroy is not a key"},
      {"[mount]\n\nmemory = 1G", "line 3"},
      {"[mount]\nmemory = 'lots'", "line 2: memory is 'lots'"},
      {"[mount]\nmemory = ['1G']", "line 2: memory: expected one value"},
      {"[mount]\nread-only = 'maybe'", "line 2: read-only is 'maybe'"},
      {"[mount]\numask = 0o022", "line 2: umask: put it in quotes"},
      {"[mount]\ncache-size = '1G'\ncache_size = '2G'", "set twice"},
      {"memory = '1G'", "line 1: memory must be in a command's table"},
      {"[muont]", "line 1: [muont]"},
      {"[rm]\nrecursive = true", "line 2: recursive is not a key"},
  };
  for (const auto& [text, expected] : cases) {
    Configure(text);
    EXPECT_THAT(Refusal(Plan({})), HasSubstr(expected));
  }
}

TEST_F(CommandLine, AWrongVariableIsNamed) {
  SetVariable("PCACHE_CACHE_SIZE", "500");
  EXPECT_THAT(Refusal(Plan({})), HasSubstr("PCACHE_CACHE_SIZE is '500': 500 B is too small"));
}

TEST_F(CommandLine, PlacesMustNotNestOrBeRemote) {
  EXPECT_THAT(Refusal(Plan({"--state", "/origin/s"})), HasSubstr("inside the origin"));
  EXPECT_THAT(Refusal(Plan({"--state", "/point/s"})), HasSubstr("inside the mount point"));
  EXPECT_THAT(Refusal(Plan({"--state", "/shared/me"})), HasSubstr("network file system (nfs4)"));
  EXPECT_THAT(Refusal(Plan({"--cache-dir", "/shared/c"})), HasSubstr("--cache-dir"));
  EXPECT_THAT(Refusal(Plan({"--cache-dir", "/c", "--cache-dir", "/c/"})), HasSubstr("the same as"));
  EXPECT_THAT(Refusal(Plan({"--state", "/c/s", "--cache-dir", "/c"})),
              HasSubstr("inside the cache"));
  Must(Plan({"--state", "/origin-state", "--cache-dir", "/origin-state/cache"}));
}

}  // namespace
}  // namespace pcache::cli
