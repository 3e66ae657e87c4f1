#include "tar/header.h"

#include <fmt/core.h>
#include <sys/stat.h>

#include <array>
#include <bit>
#include <numeric>

namespace pcache::tar {
namespace {

struct Field {
  size_t offset;
  size_t bytes;
};

constexpr Field kName{0, 100};
constexpr Field kMode{100, 8};
constexpr Field kUid{108, 8};
constexpr Field kGid{116, 8};
constexpr Field kSize{124, 12};
constexpr Field kTime{136, 12};
constexpr Field kChecksum{148, 8};
constexpr Field kType{156, 1};
constexpr Field kLinkName{157, 100};
constexpr Field kMagic{257, 6};
constexpr Field kVersion{263, 2};
constexpr Field kPrefix{345, 155};

// One ustar record, and the PAX lines for what does not fit in it.
class HeaderRecord {
 public:
  explicit HeaderRecord(std::string_view type) {
    SetText(kType, type);
    SetText(kMagic, "ustar");
    SetText(kVersion, "00");
  }

  // Cuts what is too long.
  void SetText(Field field, std::string_view text) {
    text.copy(bytes_.data() + field.offset, field.bytes);
  }

  void SetNumber(Field field, std::string_view keyword, int64_t value) {
    const size_t digits = field.bytes - 1;
    if (value < 0 || (value >> (3 * digits)) != 0) {
      Extend(keyword, std::to_string(value));
      value = 0;
    }
    SetText(field, fmt::format("{:0{}o}", value, digits));
  }

  void Extend(std::string_view keyword, std::string_view value) {
    // A line starts with its length, which counts its own digits.
    const size_t rest = keyword.size() + value.size() + 3;
    size_t length = rest + 1;
    while (length != rest + std::to_string(length).size()) ++length;
    lines_ += fmt::format("{} {}={}\n", length, keyword, value);
  }

  [[nodiscard]] const std::string& lines() const { return lines_; }

  [[nodiscard]] std::string Seal() {
    SetText(kChecksum, "        ");
    const auto add = [](unsigned sum, char c) { return sum + static_cast<unsigned char>(c); };
    const unsigned sum = std::accumulate(bytes_.begin(), bytes_.end(), 0U, add);
    SetText(kChecksum, fmt::format("{:06o}{}", sum, '\0'));
    return bytes_;
  }

 private:
  std::string bytes_ = std::string(kRecordBytes, '\0');
  std::string lines_;
};

bool IsUtf8(std::string_view text) {
  for (size_t at = 0; at < text.size();) {
    const auto first = static_cast<unsigned char>(text[at++]);
    const int length = std::countl_one(first);
    if (length == 0) continue;
    if (length == 1 || length > 4) return false;
    uint32_t point = first & (0x7fU >> length);
    for (int more = length - 1; more > 0; --more, ++at) {
      if (at == text.size() || (text[at] & 0xc0) != 0x80) return false;
      point = (point << 6) | (text[at] & 0x3f);
    }
    constexpr std::array<uint32_t, 3> kLeast = {0x80, 0x800, 0x10000};
    const bool surrogate = point >= 0xd800 && point <= 0xdfff;
    if (point < kLeast[length - 2] || point > 0x10ffff || surrogate) return false;
  }
  return true;
}

// Whether the path went whole into the name, or into the prefix and the name.
bool SetPath(HeaderRecord& record, std::string_view path) {
  if (path.size() > kName.bytes) {
    const size_t slash = path.find('/', path.size() - kName.bytes - 1);
    if (slash > kPrefix.bytes || slash + 1 == path.size()) {
      record.SetText(kName, path);
      return false;
    }
    record.SetText(kPrefix, path.substr(0, slash));
    path.remove_prefix(slash + 1);
  }
  record.SetText(kName, path);
  return true;
}

std::string PaxHeader(std::string_view lines) {
  HeaderRecord record("x");
  record.SetText(kName, "@PaxHeader");
  record.SetNumber(kMode, "", 0644);
  for (const Field field : {kUid, kGid, kTime}) record.SetNumber(field, "", 0);
  record.SetNumber(kSize, "", static_cast<int64_t>(lines.size()));
  return record.Seal().append(lines).append(PaddingAfter(lines.size()), '\0');
}

}  // namespace

std::string HeaderOf(std::string_view path, const dataset::Traits& traits, uint64_t size,
                     std::string_view link_target) {
  const bool is_directory = S_ISDIR(traits.mode);
  const bool is_link = S_ISLNK(traits.mode);
  HeaderRecord record(is_directory ? "5" : (is_link ? "2" : "0"));

  // Ustar's fields hold any bytes, but PAX's are UTF-8 unless it is said that they are not.
  const std::string name = std::string(path).append(is_directory ? "/" : "");
  const bool long_name = !SetPath(record, name);
  const bool long_target = link_target.size() > kLinkName.bytes;
  if ((long_name && !IsUtf8(name)) || (long_target && !IsUtf8(link_target))) {
    record.Extend("hdrcharset", "BINARY");
  }
  if (long_name) record.Extend("path", name);
  if (long_target) record.Extend("linkpath", link_target);

  record.SetText(kLinkName, link_target);
  record.SetNumber(kMode, "", traits.mode & 07777);
  record.SetNumber(kUid, "uid", traits.uid);
  record.SetNumber(kGid, "gid", traits.gid);
  record.SetNumber(kSize, "size", is_directory || is_link ? 0 : static_cast<int64_t>(size));
  record.SetNumber(kTime, "mtime", traits.mtime_seconds);
  return record.lines().empty() ? record.Seal() : PaxHeader(record.lines()) + record.Seal();
}

}  // namespace pcache::tar
