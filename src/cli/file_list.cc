#include "cli/file_list.h"

#include <unistd.h>

#include <algorithm>
#include <unordered_set>

#include "base/bytes.h"
#include "base/local_files.h"
#include "base/slash_path.h"
#include "base/text.h"

namespace pcache::cli {
namespace {

constexpr uint64_t kMaxListBytes = kGiB;

std::string Unquote(std::string_view text) {
  const char quote = text.front();
  if (text.size() < 2 || (quote != '"' && quote != '\'') || text.back() != quote) {
    return std::string(text);
  }
  std::string plain;
  for (size_t i = 1; i + 1 < text.size(); ++i) {
    plain += text[i];
    if (text[i] == '"' && quote == '"' && text[i + 1] == '"') ++i;  // Spreadsheets double it.
  }
  return plain;
}

}  // namespace

Result<std::vector<std::string>> ParseFileList(std::string bytes) {
  std::string text = PCACHE_TRY(DecodeText(std::move(bytes)));
  std::vector<std::string> paths;
  if (text.contains('\0')) {
    if (text.contains(std::string_view("\0\n\0", 3))) {
      return Fail(Code::kInvalid, "it looks like UTF-16 with no byte order mark; save it as UTF-8");
    }
    for (const std::string_view path : Split(text, '\0')) paths.emplace_back(path);
    return paths;
  }
  std::ranges::replace(text, '\r', '\n');
  for (std::string_view line : Split(text, '\n')) {
    line = Trim(line);
    if (line.empty() || line == "#" || line.starts_with("# ")) continue;
    if (std::string path = Unquote(line); !path.empty()) paths.push_back(std::move(path));
  }
  return paths;
}

Result<std::vector<std::string>> ReadFileList(const std::string& file) {
  const std::string name = file == "-" ? "standard input" : file;
  auto paths = ParseFileList(PCACHE_TRY(file == "-" ? ReadToEnd(STDIN_FILENO, name, kMaxListBytes)
                                                    : ReadWholeFile(file, kMaxListBytes)));
  if (!paths) return Wrap(std::move(paths).error(), name);
  if (paths->empty()) return Fail(Code::kNotFound, "{} lists no paths; put one on each line", name);
  return paths;
}

std::vector<std::string> WithoutOverlaps(const std::vector<std::string>& paths) {
  const std::unordered_set<std::string_view> all(paths.begin(), paths.end());
  std::unordered_set<std::string_view> taken;
  std::vector<std::string> kept;
  for (const std::string& path : paths) {
    bool covered = false;
    for (std::string_view above = path; !covered && above != "/";) {
      above = ParentPath(above);
      covered = all.contains(above);
    }
    if (!covered && taken.insert(path).second) kept.push_back(path);
  }
  return kept;
}

}  // namespace pcache::cli
