#include "origin/directory/lister.h"

#include <fcntl.h>

#include <algorithm>
#include <cerrno>
#include <charconv>
#include <tuple>

#include "base/hash.h"

namespace pcache::origin::directory {

Result<DirStream> OpenStream(int directory) {
  UniqueFd fd(openat(directory, ".", O_RDONLY | O_DIRECTORY | O_CLOEXEC));
  DirStream stream(fd ? fdopendir(fd.get()) : nullptr);
  if (!stream) return FailErrno(errno, "open directory");
  std::ignore = fd.Release();
  return stream;
}

Result<std::string> NextName(DIR& stream) {
  while (true) {
    errno = 0;
    // NOLINTNEXTLINE(concurrency-mt-unsafe): no two threads share a stream.
    const dirent* entry = readdir(&stream);
    if (entry == nullptr && errno != 0) return FailErrno(errno, "read directory");
    if (entry == nullptr) return std::string();
    std::string name = entry->d_name;
    if (name != "." && name != "..") return name;
  }
}

Result<ListPage> Lister::List(const ListRequest& request) {
  auto resumed = Resume(request);
  if (Is(resumed, Code::kNotFound)) return ListPage{};
  DirStream stream = PCACHE_TRY(std::move(resumed));
  const int directory = dirfd(stream.get());

  ListPage page;
  if (request.token.empty()) {
    page.objects.push_back(PCACHE_TRY(Describe(directory, "", request.prefix)));
  }
  while (page.objects.size() + page.prefixes.size() < std::max<size_t>(request.limit, 1)) {
    const std::string name = PCACHE_TRY(NextName(*stream));
    if (name.empty()) return page;
    auto described = Describe(directory, name, request.prefix + name);
    if (Is(described, Code::kNotFound)) continue;
    Object object = PCACHE_TRY(std::move(described));
    if (IsMarker(object.key)) {
      page.prefixes.push_back(std::move(object.key));
    } else {
      page.objects.push_back(std::move(object));
    }
  }
  page.next_token = Pause(std::move(stream));
  return page;
}

Result<DirStream> Lister::Resume(const ListRequest& request) {
  {
    const std::scoped_lock lock(mutex_);
    if (DirStream* paused = paused_.Find(request.token)) {
      DirStream stream = std::move(*paused);
      paused_.Erase(request.token);
      return stream;
    }
  }
  const UniqueFd directory = PCACHE_TRY(tree_.OpenDirectory(request.prefix, Missing::kFail));
  DirStream stream = PCACHE_TRY(OpenStream(directory.get()));
  if (request.token.empty()) return stream;

  int64_t position = 0;
  const std::string& token = request.token;
  if (std::from_chars(token.data(), token.data() + token.size(), position).ec != std::errc()) {
    return Fail(Code::kInvalid, "the token did not come from this origin");
  }
  seekdir(stream.get(), position);
  return stream;
}

std::string Lister::Pause(DirStream stream) {
  std::string token = fmt::format("{}:{:x}", telldir(stream.get()), Random64());
  const std::scoped_lock lock(mutex_);
  paused_.Put(token, std::move(stream));
  return token;
}

}  // namespace pcache::origin::directory
