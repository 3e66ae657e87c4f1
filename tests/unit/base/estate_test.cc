#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <functional>
#include <thread>

#include "base/clock.h"
#include "base/estate.h"

namespace pcache {
namespace {

using testing::ElementsAre;

// As much of a protobuf message as an estate needs.
struct Words {
  std::string text;

  [[nodiscard]] size_t ByteSizeLong() const { return text.size(); }
  void SerializeWithCachedSizesToArray(uint8_t* out) const { std::ranges::copy(text, out); }
  bool ParseFromArray(const char* bytes, int size) {
    text.assign(bytes, size);
    return true;
  }
};

class EstateTest : public testing::Test {
 protected:
  static constexpr Estate::Kind kKind = Estate::Kind::kNode;

  // Runs `work` as a daemon that dies without destroying anything.
  void AsDaemon(const std::function<void(Estate&)>& work, Duration killed_after = 0s) {
    const pid_t child = fork();
    if (child == 0) {
      const auto estate = Estate::Open(fd_.get()).value();
      work(*estate);
      _exit(1);
    }
    if (killed_after != 0s) {
      std::this_thread::sleep_for(killed_after);
      kill(child, SIGKILL);
    }
    int status = 0;
    waitpid(child, &status, 0);
    ASSERT_TRUE(WIFSIGNALED(status));
  }
  static void Die() { kill(getpid(), SIGKILL); }

  std::vector<std::string> Left() {
    const auto estate = Estate::Open(fd_.get()).value();
    std::vector<std::string> texts;
    for (const auto& each : estate->Inherit<Words>(kKind)) texts.push_back(each.message.text);
    return texts;
  }

  const UniqueFd fd_ = Estate::Create().value();
};

TEST_F(EstateTest, AnHeirGetsTheLatestOfEachNoteInTheOrderOfTheirMaking) {
  AsDaemon([](Estate& estate) {
    Estate::Note first(&estate, kKind);
    Estate::Note second(&estate, kKind);
    first.Write(Words{"old"});
    second.Write(Words{"second"});
    first.Write(Words{std::string(5000, 'n')});
    Estate::Note(&estate, kKind).Write(Words{"erased"});
    Die();
  });
  EXPECT_THAT(Left(), ElementsAre(std::string(5000, 'n'), "second"));
}

TEST_F(EstateTest, WhatAnHeirDropsGoesOnlyWhenItSettles) {
  AsDaemon([](Estate& estate) {
    Estate::Note note(&estate, kKind);
    note.Write(Words{"kept"});
    Die();
  });
  EXPECT_THAT(Left(), ElementsAre("kept"));
  EXPECT_THAT(Left(), ElementsAre("kept"));
  Estate::Open(fd_.get()).value()->Settle();
  EXPECT_THAT(Left(), ElementsAre());
}

TEST_F(EstateTest, ANoteIsWholeWheneverItsWriterIsKilled) {
  AsDaemon([](Estate& estate) {
    Estate::Note note(&estate, kKind);
    note.Write(Words{"a"});
    Die();
  });
  for (int round = 1; round <= 30; ++round) {
    AsDaemon(
        [](Estate& estate) {
          Estate::Note note = std::move(estate.Inherit<Words>(kKind).at(0).note);
          estate.Settle();
          for (size_t i = 0;; ++i)
            note.Write(Words{std::string(1 + (i % 3000), static_cast<char>('a' + (i % 26)))});
        },
        round * 300us);
    const std::vector<std::string> left = Left();
    ASSERT_EQ(left.size(), 1);
    EXPECT_EQ(left[0], std::string(left[0].size(), left[0].at(0)));
  }
}

}  // namespace
}  // namespace pcache
