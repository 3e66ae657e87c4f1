#include <fcntl.h>

#include <algorithm>
#include <filesystem>
#include <random>

#include "base/hash.h"
#include "base/local_files.h"
#include "base/slash_path.h"
#include "base/unique_fd.h"
#include "cli/backlog.h"
#include "cli/commands/commands.h"
#include "cli/output.h"
#include "cli/session.h"
#include "cli/units.h"

namespace pcache::cli {
namespace {

constexpr uint64_t kDefaultBenchBytes = 256 * kMiB;
constexpr uint32_t kDefaultBenchFiles = 500;
constexpr uint32_t kMaxBenchFiles = 100'000;
constexpr size_t kSmallFileBytes = 16 * kKiB;
constexpr Duration kDefaultBenchTimeout = 2min;

// Times ordinary system calls on a scratch directory of the mount, as a training job makes them.
class Benchmark {
 public:
  Benchmark(const Session& session, std::string path, bool json)
      : session_(session), path_(std::move(path)), json_(json), block_(kMiB, '\0') {
    std::ranges::generate(block_, [random = std::mt19937(Random64())]() mutable {
      return static_cast<char>(random());
    });
  }

  Status Run(uint64_t large_bytes, uint32_t small_files) {
    const std::string large = ChildPath(path_, "large");
    const auto read_large = [&] { return ReadFile(large, large_bytes); };
    PCACHE_TRY(Time("write", large_bytes, "bytes",
                    [&] { return WriteFile(large, large_bytes, /*sync=*/true); }));
    PCACHE_TRY(Time("persist", large_bytes, "bytes", [&] { return Persist(); }));
    PCACHE_TRY(MakeCold(large));
    PCACHE_TRY(Time("cold_read", large_bytes, "bytes", read_large));
    PCACHE_TRY(DropPages(large));
    PCACHE_TRY(Time("warm_read", large_bytes, "bytes", read_large));

    std::vector<std::string> small(small_files);
    for (size_t i = 0; i < small.size(); ++i) small[i] = ChildPath(path_, std::to_string(i));
    PCACHE_TRY(Time("small_write", small.size(), "files", [&]() -> Status {
      for (const std::string& path : small) PCACHE_TRY(WriteFile(path, kSmallFileBytes, false));
      return {};
    }));
    std::ranges::shuffle(small, std::mt19937(Random64()));
    PCACHE_TRY(Time("small_read", small.size(), "files", [&]() -> Status {
      for (const std::string& path : small) PCACHE_TRY(ReadFile(path, kSmallFileBytes));
      return {};
    }));
    if (json_) PrintLine(results_.Render());
    return {};
  }

 private:
  Status Time(std::string name, uint64_t amount, std::string_view unit,
              const std::function<Status()>& work) {
    const Instant start = Now();
    if (const Status done = work(); !done) return Wrap(done.error(), name);
    const double seconds = std::chrono::duration<double>(Now() - start).count();
    const double rate = static_cast<double>(amount) / seconds;
    results_.Set(name, Json::Object()
                           .Set(unit, amount)
                           .Set("seconds", seconds)
                           .Set(fmt::format("{}_per_second", unit), rate));
    if (json_) return {};
    std::ranges::replace(name, '_', ' ');
    const bool bytes = unit == "bytes";
    Print("{:<12} {:>13}/s  ({} in {:.2f} s)", name,
          bytes ? FormatSize(static_cast<uint64_t>(rate)) : fmt::format("{:.0f} files", rate),
          bytes ? FormatSize(amount) : fmt::format("{} of {}", amount, FormatSize(kSmallFileBytes)),
          seconds);
    return {};
  }

  Result<UniqueFd> OpenFile(const std::string& path, int flags) const {
    UniqueFd fd(open(session_.Display(path).c_str(), flags | O_CLOEXEC, 0666));
    if (!fd) return FailErrno(errno, "open " + session_.Display(path));
    return fd;
  }

  Status WriteFile(const std::string& path, uint64_t size, bool sync) const {
    UniqueFd fd = PCACHE_TRY(OpenFile(path, O_WRONLY | O_CREAT | O_EXCL));
    for (uint64_t offset = 0; offset < size; offset += block_.size()) {
      if (Cancelled()) return Fail(Code::kInterrupted, "interrupted");
      PCACHE_TRY(WriteFully(fd.get(), std::string_view(block_).substr(0, size - offset), path));
    }
    if ((sync && fsync(fd.get()) != 0) || close(fd.Release()) != 0) return FailErrno(errno, path);
    return {};
  }

  Status ReadFile(const std::string& path, uint64_t size) {
    const UniqueFd fd = PCACHE_TRY(OpenFile(path, O_RDONLY));
    for (uint64_t offset = 0; offset < size;) {
      if (Cancelled()) return Fail(Code::kInterrupted, "interrupted");
      const ssize_t count = read(fd.get(), buffer_.data(), buffer_.size());
      if (count < 0) return FailErrno(errno, path);
      if (count == 0) return Fail(Code::kIo, "{} ends early", path);
      offset += count;
    }
    return {};
  }

  Status Persist() const {
    client::Client& client = session_.client();
    const client::Node directory = PCACHE_TRY(client.Resolve(path_, /*follow=*/false));
    PCACHE_TRY(AwaitPersisted(client, session_.mount(), directory.ref, false, Instant::max()));
    return {};
  }

  Status DropPages(const std::string& path) const {
    posix_fadvise(PCACHE_TRY(OpenFile(path, O_RDONLY)).get(), 0, 0, POSIX_FADV_DONTNEED);
    return {};
  }

  // Written bytes become evictable a moment after they are persisted.
  Status MakeCold(const std::string& path) const {
    client::Client& client = session_.client();
    for (const Instant deadline = Now() + 15s; Now() < deadline;) {
      const client::NodeRef file = PCACHE_TRY(client.Resolve(path, /*follow=*/false)).ref;
      PCACHE_TRY(client.Evict(file));
      if (PCACHE_TRY(client.GetResidency({&file, 1})).at(0).cached_bytes == 0)
        return DropPages(path);
      PCACHE_TRY(SleepFor(50ms));
    }
    return Fail(Code::kIo, "its file cannot be evicted; choose a directory that is not cache-only");
  }

  const Session& session_;
  const std::string path_;
  const bool json_;
  std::string block_;
  std::string buffer_ = std::string(kMiB, '\0');
  Json results_ = Json::Object();
};

Status RunBench(const Arguments& arguments) {
  const uint64_t asked_bytes = PCACHE_TRY(arguments.Size("size", kDefaultBenchBytes));
  if (asked_bytes < kMiB) return arguments.Refuse("size", "give at least 1M");
  const uint32_t files =
      PCACHE_TRY(arguments.Number("files", kDefaultBenchFiles, 10, kMaxBenchFiles));
  const Instant deadline = Now() + PCACHE_TRY(arguments.Time("timeout", kDefaultBenchTimeout));
  const auto session = PCACHE_TRY(Session::Open(arguments, arguments.operands));
  if (!session->mount().is_pcache()) {
    return Fail(Code::kInvalid, "bench measures a mount; give a directory inside one");
  }
  if (session->client().read_only()) {
    return Fail(Code::kReadOnly, "bench writes its own files, and {} is mounted read-only",
                session->mount().directory);
  }
  // Any more would measure eviction, and push the user's data out.
  const uint64_t room_bytes = PCACHE_TRY(session->client().GetSpace()).capacity_bytes / 4;
  if (arguments.Has("size") && asked_bytes > room_bytes) {
    return arguments.Refuse("size",
                            "give at most a quarter of the cache, " + FormatSize(room_bytes));
  }

  std::string directory = PCACHE_TRY(session->PathOf(session->OrHere(arguments.operands).front()));
  if (!IsAtOrUnder(directory, session->mount().root)) directory = session->mount().root;
  const std::string path = ChildPath(directory, fmt::format("pcache-bench-{:016x}", Random64()));
  const std::string scratch = session->Display(path);
  if (mkdir(scratch.c_str(), 0777) != 0) return FailErrno(errno, "cannot create " + scratch);
  const CancelScope impatience([deadline] { return Now() > deadline; });
  Status measured = Benchmark(*session, path, arguments.IsOn("json"))
                        .Run(std::min(asked_bytes, room_bytes), files);

  std::error_code error;
  std::filesystem::remove_all(scratch, error);
  if (error) return FailErrno(error.value(), "cannot remove " + scratch);
  if (Is(measured, Code::kInterrupted) && Now() > deadline) {
    return Fail(Code::kUnavailable, "timed out; give a smaller --size or a longer --timeout");
  }
  return measured;
}

}  // namespace

Command BenchCommand() {
  using enum Flag::Kind;
  return {.name = "bench",
          .summary = "Measure a mount, with files of its own that it then removes",
          .operands = "[DIR]",
          .max_operands = 1,
          .flags = {{"size", kText, "SIZE", "Of the large file (256M, or a quarter of the cache)"},
                    {"files", kText, "N", "How many 16 KiB files (500)"},
                    {"timeout", kText, "TIME", "Give up after this (2m)"},
                    kJsonFlag,
                    kClusterFlag},
          .run = RunBench};
}

}  // namespace pcache::cli
