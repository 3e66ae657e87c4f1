#pragma once

#include <cstdlib>
#include <filesystem>
#include <random>
#include <string>
#include <thread>

#include "base/clock.h"
#include "base/result.h"

namespace pcache::testing {

// A directory that is removed with everything in it.
class TempDir {
 public:
  explicit TempDir(const std::filesystem::path& parent = std::filesystem::temp_directory_path())
      : path_(parent / "pcache-test-XXXXXX") {
    PCACHE_CHECK(mkdtemp(path_.data()) != nullptr);
  }
  ~TempDir() {
    std::error_code ignored;
    std::filesystem::remove_all(path_, ignored);
  }
  TempDir(const TempDir&) = delete;
  TempDir& operator=(const TempDir&) = delete;

  [[nodiscard]] const std::string& path() const { return path_; }

 private:
  std::string path_;
};

inline std::string RandomBytes(size_t size, uint64_t seed) {
  std::mt19937_64 random(seed);
  std::string bytes;
  bytes.reserve(size + 8);
  while (bytes.size() < size) {
    const uint64_t word = random();
    bytes.append(reinterpret_cast<const char*>(&word), sizeof(word));
  }
  bytes.resize(size);
  return bytes;
}

// Whether `condition` came true while background threads had ample time to make it so.
template <typename Condition>
[[nodiscard]] bool Eventually(Condition condition, Duration limit = 30s) {
  const Instant deadline = Now() + limit;
  while (!condition()) {
    if (Now() > deadline) return false;
    std::this_thread::sleep_for(2ms);
  }
  return true;
}

}  // namespace pcache::testing
