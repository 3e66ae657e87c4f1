#include "base/environment.h"

#include <fcntl.h>
#include <iconv.h>
#include <pwd.h>

#include <array>
#include <cctype>
#include <cerrno>
#include <cstdlib>

#include "base/bytes.h"
#include "base/size_text.h"
#include "base/text.h"
#include "base/unique_fd.h"

namespace pcache {
namespace {

Result<std::string> FromUtf16(std::string bytes) {
  iconv_t converter = iconv_open("UTF-8", "UTF-16");
  if (reinterpret_cast<intptr_t>(converter) == -1) {
    return Fail(Code::kInvalid, "it is UTF-16; save it as UTF-8");
  }
  std::string text(bytes.size() * 2, '\0');
  char* in = bytes.data();
  char* out = text.data();
  size_t in_left = bytes.size();
  size_t out_left = text.size();
  iconv(converter, &in, &in_left, &out, &out_left);
  iconv_close(converter);
  if (in_left > 0) return Fail(Code::kInvalid, "it is damaged UTF-16; save it as UTF-8");
  text.resize(text.size() - out_left);
  return text;
}

std::string HomeDirectory() {
  if (std::string home = Variable("HOME"); home.starts_with('/')) return home;
  passwd entry{};
  passwd* found = nullptr;
  std::array<char, 4096> buffer{};
  getpwuid_r(geteuid(), &entry, buffer.data(), buffer.size(), &found);
  return found != nullptr ? found->pw_dir : "/";
}

}  // namespace

Result<std::string> ReadWholeFile(const std::string& path, uint64_t max_bytes) {
  const UniqueFd fd(open(path.c_str(), O_RDONLY | O_CLOEXEC));
  if (!fd) return FailErrno(errno, "cannot read " + path);
  return ReadToEnd(fd.get(), path, max_bytes);
}

Result<std::string> ReadToEnd(int fd, std::string_view name, uint64_t max_bytes) {
  std::string bytes;
  std::string chunk(64 * kKiB, '\0');
  while (true) {
    const ssize_t count = read(fd, chunk.data(), chunk.size());
    if (count == 0) return bytes;
    if (count < 0) return FailErrno(errno, fmt::format("cannot read {}", name));
    bytes.append(chunk, 0, static_cast<size_t>(count));
    if (bytes.size() > max_bytes) {
      return Fail(Code::kTooLarge, "{} is larger than the limit of {}", name,
                  FormatSize(max_bytes));
    }
  }
}

Result<std::string> DecodeText(std::string bytes) {
  if (bytes.starts_with("\xff\xfe") || bytes.starts_with("\xfe\xff")) {
    return FromUtf16(std::move(bytes));
  }
  if (bytes.starts_with("\xef\xbb\xbf")) bytes.erase(0, 3);
  return bytes;
}

std::string Variable(const std::string& name) {
  const char* value = std::getenv(name.c_str());  // NOLINT(concurrency-mt-unsafe): never set.
  return value == nullptr ? "" : value;
}

Result<bool> ParseSwitch(std::string_view text) {
  std::string word(Trim(text));
  for (char& c : word) c = static_cast<char>(std::tolower(static_cast<unsigned char>(c)));
  if (word == "true" || word == "yes" || word == "on" || word == "1") return true;
  if (word == "false" || word == "no" || word == "off" || word == "0") return false;
  return Fail(Code::kInvalid, "expected true or false");
}

std::string ExpandHome(const std::string& path) {
  if (path != "~" && !path.starts_with("~/")) return path;
  return HomeDirectory() + path.substr(1);
}

std::string ThisHostName() {
  std::array<char, 256> name{};
  gethostname(name.data(), name.size() - 1);
  return name.data();
}

}  // namespace pcache
