#pragma once

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <stdexcept>

#include "base/result.h"

namespace pcache::testing {

// The value of a Result. An error ends the test with its message.
template <typename T>
T Must(Result<T> result) {
  if (!result) throw std::runtime_error(result.error().message);
  return detail::Unwrap(std::move(result));
}

// EXPECT_TRUE(FailsWith(result, Code::kNotFound))
template <typename T>
::testing::AssertionResult FailsWith(const Result<T>& result, Code code) {
  if (result) return ::testing::AssertionFailure() << "it succeeded";
  if (result.error().code == code) return ::testing::AssertionSuccess();
  return ::testing::AssertionFailure()
         << "code " << static_cast<int>(result.error().code) << ": " << result.error().message;
}

}  // namespace pcache::testing
