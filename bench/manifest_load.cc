// Builds the manifest of a made-up dataset, and reads it.
//
// Usage: manifest_load DIRECTORY FILES FILES_A_FOLDER numbered|random
//
// Names have 30 characters: like ImageNet's, or random letters and digits. Sizes are random up to
// 220 kB, times are random within a day, and the files lie in packs of 64 MiB. Prints JSON.

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include <cstdlib>
#include <ctime>
#include <random>

#include "dataset/manifest.h"
#include "dataset/manifest_writer.h"

namespace pcache::dataset {
namespace {

constexpr uint64_t kPackBytes = 64 * kMiB;
constexpr size_t kMostSamples = 1'000'000;

struct Shape {
  uint64_t files = 0;
  uint64_t files_a_folder = 0;
  bool random_names = false;
};

class Stopwatch {
 public:
  explicit Stopwatch(clockid_t clock = CLOCK_MONOTONIC) : clock_(clock) {}

  [[nodiscard]] double Seconds() const { return Now() - start_; }

 private:
  [[nodiscard]] double Now() const {
    timespec now = {};
    ::clock_gettime(clock_, &now);
    return static_cast<double>(now.tv_sec) + (static_cast<double>(now.tv_nsec) / 1e9);
  }

  clockid_t clock_;
  double start_ = Now();
};

// Names come in order without being sorted, since each is drawn from its own share of the range.
std::string NameOf(const Shape& shape, uint64_t folder, uint64_t rank, std::mt19937_64& random) {
  if (!shape.random_names) {
    return fmt::format("n{:08}_train_{:09}.JPEG", folder, (rank * 30) + (random() % 30));
  }
  constexpr std::string_view kLetters =
      "0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz";
  constexpr uint64_t kFiveLetters = 62 * 62 * 62 * 62 * 62;
  const uint64_t share = kFiveLetters * kFiveLetters / shape.files_a_folder;
  std::string name(30, ' ');
  for (size_t end = name.size(); end > 0; end -= 10) {
    uint64_t number = end == 10 ? (rank * share) + (random() % share) : random();
    for (size_t at = end; at > end - 10; number /= 62) name[--at] = kLetters[number % 62];
  }
  return name;
}

Result<WrittenManifest> Build(const std::string& directory, const Shape& shape) {
  const auto writer = PCACHE_TRY(ManifestWriter::Create(directory));
  std::mt19937_64 random(1);
  Location next;
  const auto end_pack = [&]() -> Status {
    PCACHE_TRY(
        writer->AddObject({.key = fmt::format(".pcache/datasets/bench/{:016x}.tar", random()),
                           .version = fmt::format("{:016x}{:016x}", random(), random()),
                           .size = next.offset}));
    next = {.object = next.object + 1};
    return {};
  };
  const auto traits = [&](uint32_t mode) {
    return Traits{mode, 1000, 1000, static_cast<int64_t>(1'700'000'000 + (random() % 86'400))};
  };
  PCACHE_TRY(writer->AddDirectory("", traits(S_IFDIR | 0755)));
  for (uint64_t index = 0; index < shape.files; ++index) {
    const uint64_t folder = index / shape.files_a_folder;
    const uint64_t rank = index % shape.files_a_folder;
    if (rank == 0) {
      PCACHE_TRY(writer->AddDirectory(fmt::format("n{:08}", folder), traits(S_IFDIR | 0755)));
    }
    const Location location{next.object, next.offset + 512, 1 + (random() % 220'000), random()};
    PCACHE_TRY(writer->AddFile(
        {NameOf(shape, folder, rank, random), traits(S_IFREG | 0644), location}, {}));
    next.offset = RoundUp(location.offset + location.size, 512);
    if (next.offset >= kPackBytes) PCACHE_TRY(end_pack());
  }
  PCACHE_TRY(end_pack());
  return writer->Finish();
}

// Processor time in the second pass, when the pages that it touches are in memory and have been
// checked.
Result<double> NanosecondsEach(size_t count, const auto& step) {
  for (size_t n = 0; n < count; ++n) PCACHE_TRY(step(n));
  const Stopwatch watch(CLOCK_THREAD_CPUTIME_ID);
  for (size_t n = 0; n < count; ++n) PCACHE_TRY(step(n));
  return watch.Seconds() * 1e9 / static_cast<double>(count);
}

Status Run(const std::string& directory, const Shape& shape) {
  const WrittenManifest written = PCACHE_TRY(Build(directory, shape));

  // Opened from the disk, not from memory, and up to the first answer.
  const int file = written.file.get();
  if (::fdatasync(file) != 0) return FailErrno(errno, "sync the manifest");
  ::posix_fadvise(file, 0, 0, POSIX_FADV_DONTNEED);
  const Stopwatch opening;
  void* mapped = ::mmap(nullptr, written.size, PROT_READ, MAP_SHARED, file, 0);
  if (mapped == MAP_FAILED) return FailErrno(errno, "map the manifest");
  const auto manifest = PCACHE_TRY(Manifest::Open({static_cast<std::byte*>(mapped), written.size}));
  PCACHE_TRY(manifest->Locate(shape.files / 2));
  const double open_ms = opening.Seconds() * 1e3;

  std::mt19937_64 random(2);
  std::vector<FileIndex> indexes(std::min(shape.files, kMostSamples));
  std::vector<std::string> paths;
  for (FileIndex& index : indexes) {
    index = random() % shape.files;
    paths.push_back(PCACHE_TRY(manifest->PathOf(index)));
  }
  const double find_ns = PCACHE_TRY(NanosecondsEach(indexes.size(), [&](size_t n) -> Status {
    if (PCACHE_TRY(manifest->Find(paths[n])) == Entry{false, indexes[n]}) return {};
    return Fail(Code::kInternal, "{} was not found", paths[n]);
  }));

  fmt::print("{{\"bytes\": {}, \"open\": {}, \"find\": {}}}\n",
             static_cast<double>(written.size) / static_cast<double>(shape.files), open_ms,
             find_ns);
  return {};
}

}  // namespace
}  // namespace pcache::dataset

int main(int argc, char** argv) {
  const std::vector<std::string> words(argv + 1, argv + argc);
  pcache::dataset::Shape shape;
  if (words.size() == 4 && (words[3] == "numbered" || words[3] == "random")) {
    shape = {std::strtoull(words[1].c_str(), nullptr, 10),
             std::strtoull(words[2].c_str(), nullptr, 10), words[3] == "random"};
  }
  if (shape.files == 0 || shape.files_a_folder == 0) {
    fmt::print(stderr, "Usage: manifest_load DIRECTORY FILES FILES_A_FOLDER numbered|random\n");
    return 2;
  }
  const pcache::Status outcome = pcache::dataset::Run(words[0], shape);
  if (!outcome) fmt::print(stderr, "manifest_load: {}\n", outcome.error().message);
  return outcome ? 0 : 1;
}
