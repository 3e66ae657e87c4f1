#include "base/bytes.h"
#include "cli/file_list.h"
#include "cli/json.h"
#include "cli/output.h"
#include "cli/progress.h"
#include "cli/units.h"
#include "support/results.h"

namespace pcache::cli {
namespace {

using namespace std::string_literals;
using ::testing::ElementsAre;
using testing::FailsWith;
using testing::Must;

TEST(Units, SizesAreReadAsPeopleTypeThem) {
  for (const char* text : {"10G", "10g", "10 GiB", "10GB", " 10Gi ", "10240M", "10737418240"}) {
    EXPECT_EQ(Must(ParseSize(text)), 10 * kGiB) << text;
  }
  EXPECT_EQ(Must(ParseSize("1.5tb")), 1536 * kGiB);
  EXPECT_EQ(Must(ParseSize(".5k")), 512);
}

TEST(Units, DoubtfulSizesAreRefused) {
  for (const char* text : {"", "G", "-1G", "1,5G", "1.2.3G", "10X", "1e3", "10G5", "50%", "nan",
                           "0x10", "1 000", "99999999P"}) {
    EXPECT_TRUE(FailsWith(ParseSize(text), Code::kInvalid)) << text;
  }
}

TEST(Units, DurationsAreReadAsPeopleTypeThem) {
  for (const char* text : {"90", "90s", "90 S", "1.5m", "1m30s", "1 min 30 sec", "90000ms"}) {
    EXPECT_EQ(Must(ParseDuration(text)), 90s) << text;
  }
  EXPECT_EQ(Must(ParseDuration("7d")), 168h);
  EXPECT_EQ(Must(ParseDuration("0")), 0s);
  for (const char* text : {"", "soon", "-1s", "1h30", "1:30", "5 5", "999999w"}) {
    EXPECT_TRUE(FailsWith(ParseDuration(text), Code::kInvalid)) << text;
  }
}

TEST(Units, AreShownBriefly) {
  EXPECT_EQ(FormatSize(1023), "1023 B");
  EXPECT_EQ(FormatSize(kMiB - 1), "1.0 MiB");
  EXPECT_EQ(FormatSize(UINT64_MAX), "16.0 EiB");
  EXPECT_EQ(FormatDuration(61s), "1m01s");
  EXPECT_EQ(Count(2, "directory"), "2 directories");
  EXPECT_EQ(Percent(kTiB - 1, kTiB), 99);
}

TEST(ProgressLine, HasRateAndTimeLeftOnceTheyAreKnown) {
  EXPECT_EQ(DescribeProgress("warming", kGiB, 4 * kGiB, 512.0 * kMiB),
            "warming: 1.0 GiB of 4.0 GiB (25%), 512.0 MiB/s, 6s left");
  EXPECT_EQ(DescribeProgress("evicting", kGiB, 0, 0), "evicting: 1.0 GiB");
}

TEST(Names, CannotActOnATerminal) {
  EXPECT_EQ(Shown("a\x1b[2J\n\x7f"), R"(a\x1b[2J\x0a\x7f)");
  EXPECT_EQ(Shown("\xc2\x9bm"), R"(\xc2\x9bm)");
  EXPECT_EQ(Shown("caf\xe9 \xed\xa0\x80 \xe2\x82"), R"(caf\xe9 \xed\xa0\x80 \xe2\x82)");
  EXPECT_EQ(Shown("café 数据 🙂"), "café 数据 🙂");
}

TEST(Names, KeepTheirExactBytesInJson) {
  EXPECT_EQ(Json::Object().Set("a", "é\"\n").Set("b", "x\xff").Set("c", true).Render(),
            R"({"a":"\u00e9\"\n","b":"x\ufffd","b_hex":"78ff","c":true})");
}

TEST(FileList, IsReadHoweverItWasSaved) {
  for (const std::string& text :
       {"a b\nc\n"s, "a b\r\nc"s, "a b\rc\r"s, "\xef\xbb\xbf"s + "a b\nc", "\n  a b \t\n\n c\n\n"s,
        "# train\n\"a b\"\n'c'\n"s, "a b\0c\0"s, "\xff\xfe"s + "a\0 \0b\0\r\0\n\0c\0"s,
        "\xfe\xff\0a\0 \0b\0\n\0c"s}) {
    EXPECT_THAT(Must(ParseFileList(text)), ElementsAre("a b", "c")) << Shown(text);
  }
}

TEST(FileList, CanNameAnyFile) {
  EXPECT_THAT(Must(ParseFileList("#1\n\" a \"\n\"q\"\"q\"\n\xe9")),
              ElementsAre("#1", " a ", "q\"q", "\xe9"));
  EXPECT_THAT(Must(ParseFileList("two\nlines\0 # \0"s)), ElementsAre("two\nlines", " # "));
}

TEST(FileList, RefusesUtf16ThatIsUnmarkedOrCutShort) {
  EXPECT_TRUE(FailsWith(ParseFileList("a\0\n\0b\0\n\0"s), Code::kInvalid));
  EXPECT_TRUE(FailsWith(ParseFileList("\xff\xfe"s + "a\0b"s), Code::kInvalid));
}

TEST(FileList, OverlapsAreDropped) {
  EXPECT_THAT(WithoutOverlaps({"/z", "/a/b/c", "/ab", "/a", "/z"}), ElementsAre("/z", "/ab", "/a"));
  EXPECT_THAT(WithoutOverlaps({"/a", "/"}), ElementsAre("/"));
}

}  // namespace
}  // namespace pcache::cli
