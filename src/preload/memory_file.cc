#include "preload/memory_file.h"

#include <sys/mman.h>
#include <sys/resource.h>

#include <atomic>
#include <charconv>

namespace pcache::preload {
namespace {

// The name is this, eight hexadecimal numbers that each end in a colon, and the path. A program
// may inherit it from another release, so a change needs a new prefix.
constexpr std::string_view kLabelPrefix = "pcache1:";
// What /proc puts around a name.
constexpr std::string_view kBeforeName = "/memfd:";
constexpr std::string_view kAfterName = " (deleted)";
constexpr size_t kMaxNameBytes = ShortText::kCapacity - kBeforeName.size() - kAfterName.size();

// F_SEAL_WRITE would be slower, and would refuse even read-only shared mappings before Linux 6.7.
constexpr int kSeals = F_SEAL_FUTURE_WRITE | F_SEAL_GROW | F_SEAL_SHRINK | F_SEAL_SEAL;

ShortText Spell(const Label& label) {
  const auto& [id, traits, size, block_bytes] = label.attributes;
  ShortText name(kLabelPrefix);
  for (const uint64_t number : std::initializer_list<uint64_t>{
           id.device, id.inode, traits.mode, traits.uid, traits.gid,
           static_cast<uint64_t>(traits.mtime_seconds), size, block_bytes}) {
    name.AppendNumber(number, 16).Append(":");
  }
  return name.Append(label.path.view());
}

std::optional<Label> Parse(std::string_view name) {
  if (!name.starts_with(kLabelPrefix)) return std::nullopt;
  name.remove_prefix(kLabelPrefix.size());
  const auto take = [&](auto& field) {
    uint64_t number = 0;
    const auto [end, error] = std::from_chars(name.begin(), name.end(), number, 16);
    if (error != std::errc() || end == name.end() || *end != ':') return false;
    name = {end + 1, name.end()};
    field = number;
    return true;
  };
  Attributes attributes;
  auto& [id, traits, size, block_bytes] = attributes;
  if (take(id.device) && take(id.inode) && take(traits.mode) && take(traits.uid) &&
      take(traits.gid) && take(traits.mtime_seconds) && take(size) && take(block_bytes)) {
    return Label{attributes, ShortText(name)};
  }
  return std::nullopt;
}

// Most opens are followed by an fstat, and reading a name from /proc takes microseconds.
class LastMade {
 public:
  void Set(const FileId& memory_file, const Attributes& attributes) {
    Alone([&] {
      memory_file_ = memory_file;
      attributes_ = attributes;
    });
  }

  std::optional<Attributes> Get(const FileId& memory_file) {
    std::optional<Attributes> found;
    Alone([&] {
      if (memory_file == memory_file_) found = attributes_;
    });
    return found;
  }

 private:
  // Does nothing in a signal handler that has interrupted another call.
  void Alone(auto work) {
    if (busy_.exchange(true, std::memory_order_acquire)) return;
    work();
    busy_.store(false, std::memory_order_release);
  }

  std::atomic<bool> busy_ = false;
  FileId memory_file_;
  Attributes attributes_;
};

constinit thread_local LastMade last_made;

// Writing past `ulimit -f`, even to memory, would kill the program.
bool MayWrite(uint64_t size) {
  rlimit limit{};
  return syscall(SYS_getrlimit, RLIMIT_FSIZE, &limit) == 0 && size <= limit.rlim_cur;
}

}  // namespace

Descriptor MakeMemoryFile(const Label& label, ByteView content, int open_flags) {
  const ShortText name = Spell(label);
  if (name.empty() || name.view().size() > kMaxNameBytes || !MayWrite(content.size())) return {};
  const unsigned flags = MFD_ALLOW_SEALING | ((open_flags & O_CLOEXEC) != 0 ? MFD_CLOEXEC : 0);
  Descriptor file(syscall(SYS_memfd_create, name.c_str(), flags));
  if (!file ||
      syscall(SYS_pwrite64, file.get(), content.data(), content.size(), 0L) !=
          std::ssize(content) ||
      syscall(SYS_fcntl, file.get(), F_ADD_SEALS, long{kSeals}) != 0) {
    return {};
  }
  if ((open_flags & O_NONBLOCK) != 0) syscall(SYS_fcntl, file.get(), F_SETFL, long{O_NONBLOCK});
  if (const auto status = StatAt(file.get(), "")) {
    last_made.Set({status->st_dev, status->st_ino}, label.attributes);
  }
  return file;
}

bool IsSealed(int fd) {
  const long seals = syscall(SYS_fcntl, fd, F_GET_SEALS);
  return seals >= 0 && (seals & kSeals) == kSeals;
}

std::optional<Label> LabelOf(int fd) {
  const ShortText target = PathOf(fd);
  std::string_view name = target.view();
  if (!name.starts_with(kBeforeName) || !name.ends_with(kAfterName)) return std::nullopt;
  name.remove_prefix(kBeforeName.size());
  name.remove_suffix(kAfterName.size());
  return Parse(name);
}

std::optional<Attributes> AttributesOf(int fd, const FileId& id, uint64_t size) {
  // Before Linux 5.9, the inode numbers of memfds wrap around.
  if (const auto last = last_made.Get(id); last && last->size == size) return last;
  const std::optional<Label> label = LabelOf(fd);
  if (!label) return std::nullopt;
  return label->attributes;
}

}  // namespace pcache::preload
