#include <latch>

#include "base/cancel.h"
#include "base/periodic.h"
#include "base/thread_pool.h"
#include "support/results.h"
#include "support/scratch.h"

namespace pcache {
namespace {

using testing::Eventually;
using testing::FailsWith;
using testing::Must;

TEST(CancelScope, AnOuterScopeCancelsInnerWorkUntilItEnds) {
  {
    const CancelScope outer([] { return true; });
    const CancelScope inner([] { return false; });
    EXPECT_TRUE(FailsWith(SleepFor(1h), Code::kInterrupted));
    std::jthread([] { EXPECT_FALSE(Cancelled()); }).join();
  }
  EXPECT_TRUE(SleepFor(1ms));
}

TEST(WaitUntil, GivesUpAtItsDeadline) {
  std::mutex mutex;
  std::condition_variable changed;
  std::unique_lock lock(mutex);
  EXPECT_TRUE(
      FailsWith(WaitUntil(changed, lock, Now() + 1ms, [] { return false; }), Code::kUnavailable));
}

TEST(ThreadPool, RunsTasksSideBySide) {
  std::latch all_running(4);
  std::atomic<int> finished = 0;
  ThreadPool pool("test", 4, 4);
  for (int i = 0; i < 4; ++i) {
    Must(pool.Submit([&] {
      all_running.arrive_and_wait();
      ++finished;
    }));
  }
  Must(pool.Drain());
  EXPECT_EQ(finished, 4);
}

TEST(ThreadPool, ThreadsThatABurstLeftEndWhileATrickleGoesOn) {
  static std::atomic<int> alive = 0;
  struct Counted {
    Counted() { ++alive; }
    ~Counted() { --alive; }
  };
  ThreadPool pool("test", 8, 8, 50ms);
  for (int burst = 0; burst < 2; ++burst) {
    std::latch all_running(8);
    for (int i = 0; i < 8; ++i) {
      Must(pool.Submit([&] {
        thread_local const Counted kCounted;
        all_running.arrive_and_wait();
      }));
    }
    Must(pool.Drain());
    EXPECT_TRUE(Eventually([&] { return pool.Submit([] {}) && pool.Drain() && alive <= 1; }));
  }
}

TEST(ThreadPool, IsBoundedAndCancelsItsWorkWhenDestroyed) {
  std::atomic<bool> started = false;
  bool interrupted = false;
  bool queued_task_ran = false;
  {
    ThreadPool pool("test", 1, 1);
    Must(pool.Submit([&] {
      started = true;
      interrupted = Is(SleepFor(1h), Code::kInterrupted);
    }));
    ASSERT_TRUE(Eventually([&] { return started.load(); }));
    EXPECT_TRUE(pool.TrySubmit([&] { queued_task_ran = true; }));
    EXPECT_FALSE(pool.TrySubmit([] {}));
    const CancelScope impatient([] { return true; });
    EXPECT_TRUE(FailsWith(pool.Submit([] {}), Code::kInterrupted));
  }
  EXPECT_TRUE(interrupted);
  EXPECT_FALSE(queued_task_ran);
}

TEST(Periodic, StepsAtOnceAndWhenWokenAndIsCancelledAtTheEnd) {
  std::atomic<int> steps = 0;
  bool interrupted = false;
  {
    Periodic periodic("test", [&] {
      if (++steps == 2) interrupted = Is(SleepFor(1h), Code::kInterrupted);
      return Duration(1h);
    });
    ASSERT_TRUE(Eventually([&] { return steps == 1; }));
    periodic.Wake();
    ASSERT_TRUE(Eventually([&] { return steps == 2; }));
  }
  EXPECT_TRUE(interrupted);
}

}  // namespace
}  // namespace pcache
