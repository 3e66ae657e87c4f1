#include <gtest/gtest.h>

#include <cstdlib>

#include "base/log.h"
#include "base/text.h"
#include "fuzz/mutation.h"
#include "fuzz/targets.h"

namespace pcache::fuzz {

void PrintTo(const Target& target, std::ostream* out) { *out << target.name; }

namespace {

// A failure that cannot be repeated is for someone who is looking for one.
std::vector<Target> ChosenTargets() {
  std::vector<Target> targets = AllTargets();
  if (std::getenv("PCACHE_FUZZ_SEED") == nullptr) {
    std::erase_if(targets, [](const Target& target) { return !target.repeatable; });
  }
  return targets;
}

class Fuzz : public ::testing::TestWithParam<Target> {};

// PCACHE_FUZZ_SEED=N runs other inputs, and prints each first so that a crash can be traced.
TEST_P(Fuzz, SurvivesMutatedInput) {
  SetLogLevel(LogLevel::kError);
  const Target& target = GetParam();
  const char* seed = std::getenv("PCACHE_FUZZ_SEED");
  std::mt19937_64 random(seed != nullptr ? std::strtoull(seed, nullptr, 10) : 1);
  const std::vector<std::string> examples = target.examples();
  for (const std::string& example : examples) target.run(example);
  for (int round = 0; round < target.quick_rounds; ++round) {
    std::string input = examples[random() % examples.size()];
    for (uint64_t changes = 1 + (random() % 4); changes > 0; --changes) {
      input = Mutate(std::move(input), random);
    }
    if (seed != nullptr) fmt::print(stderr, "input {}\n", Hex(input));
    target.run(input);
  }
}

INSTANTIATE_TEST_SUITE_P(Parsers, Fuzz, ::testing::ValuesIn(ChosenTargets()),
                         ::testing::PrintToStringParamName());

}  // namespace
}  // namespace pcache::fuzz
