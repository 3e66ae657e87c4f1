// What libFuzzer calls; see scripts/fuzz. PCACHE_FUZZ_TARGET names the target, and the directory
// PCACHE_FUZZ_CORPUS receives its examples.

#include <algorithm>
#include <cstdlib>
#include <fstream>

#include "base/log.h"
#include "fuzz/mutation.h"
#include "fuzz/targets.h"

namespace {

pcache::fuzz::Target chosen;

}  // namespace

// NOLINTBEGIN(readability-identifier-naming)
extern "C" {

size_t LLVMFuzzerMutate(uint8_t* data, size_t size, size_t max_size);

// Without a target, prints the names of them all.
int LLVMFuzzerInitialize(int* /*argc*/, char*** /*argv*/) {
  pcache::SetLogLevel(pcache::LogLevel::kError);
  const char* name = std::getenv("PCACHE_FUZZ_TARGET");
  for (const pcache::fuzz::Target& target : pcache::fuzz::AllTargets()) {
    if (name == nullptr) fmt::print("{}\n", target.name);
    if (name != nullptr && target.name == name) chosen = target;
  }
  if (chosen.run == nullptr) std::exit(name == nullptr ? 0 : 2);
  if (const char* corpus = std::getenv("PCACHE_FUZZ_CORPUS")) {
    for (int number = 0; const std::string& example : chosen.examples()) {
      std::ofstream(fmt::format("{}/example-{}", corpus, ++number), std::ios::binary) << example;
    }
  }
  return 0;
}

size_t LLVMFuzzerCustomMutator(uint8_t* data, size_t size, size_t max_size, unsigned int seed) {
  std::mt19937_64 random(seed);
  if (random() % 3 == 0) return LLVMFuzzerMutate(data, size, max_size);
  const std::string changed = pcache::fuzz::Mutate({data, data + size}, random).substr(0, max_size);
  return std::ranges::copy(changed, data).out - data;
}

int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  chosen.run({reinterpret_cast<const char*>(data), size});
  return 0;
}
}
// NOLINTEND(readability-identifier-naming)
