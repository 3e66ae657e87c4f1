#pragma once

#include <atomic>
#include <string>
#include <string_view>

#include "base/result.h"

// Everything that commands show goes through here, so that no name can act on a terminal.
namespace pcache::cli {

[[nodiscard]] bool IsUtf8(std::string_view text);

// Escapes control characters, and bytes that are not UTF-8, as \xNN.
[[nodiscard]] std::string Shown(std::string_view text);

// One line of a report, on standard output.
void PrintLine(std::string_view line);
// One line of complaint or advice, on standard error.
void WarnLine(std::string_view line);
// Replaces the line of progress on a terminal; an empty one erases it.
void ShowTransientLine(std::string_view line);

template <typename... Args>
void Print(fmt::format_string<Args...> format, Args&&... args) {
  PrintLine(fmt::format(format, std::forward<Args>(args)...));
}

template <typename... Args>
void Warn(fmt::format_string<Args...> format, Args&&... args) {
  WarnLine(fmt::format(format, std::forward<Args>(args)...));
}

// The error of a command that has already said what went wrong.
[[nodiscard]] inline std::unexpected<Error> Reported() { return Fail(Code::kIo, ""); }

// Lets a command go on to its other operands after one fails, as cp and rm do. Thread-safe.
class Failures {
 public:
  // Reports `status` if it is an error.
  void Note(std::string_view subject, const Status& status);
  [[nodiscard]] bool any() const { return any_; }
  [[nodiscard]] Status Outcome() const { return any_ ? Status(Reported()) : Status(); }

 private:
  std::atomic<bool> any_ = false;
};

}  // namespace pcache::cli
