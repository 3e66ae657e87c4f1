#include "cli/output.h"

#include <sys/ioctl.h>
#include <unistd.h>

#include <cstdio>
#include <mutex>

#include "base/text.h"

namespace pcache::cli {
namespace {

std::mutex terminal_mutex;
bool transient_line_shown = false;  // Guarded by terminal_mutex.

// The length of the well-formed UTF-8 character that starts `text`, or 0.
size_t CharacterLength(std::string_view text) {
  const auto byte = [&](size_t i) { return static_cast<unsigned char>(text[i]); };
  const unsigned char lead = byte(0);
  if (lead < 0x80) return 1;
  if (lead < 0xc2 || lead > 0xf4) return 0;
  const size_t length = 2U + (lead >= 0xe0 ? 1 : 0) + (lead >= 0xf0 ? 1 : 0);
  if (text.size() < length) return 0;
  for (size_t i = 1; i < length; ++i) {
    if ((byte(i) & 0xc0) != 0x80) return 0;
  }
  const bool overlong = (lead == 0xe0 && byte(1) < 0xa0) || (lead == 0xf0 && byte(1) < 0x90);
  const bool surrogate = lead == 0xed && byte(1) >= 0xa0;
  const bool beyond_unicode = lead == 0xf4 && byte(1) >= 0x90;
  return overlong || surrogate || beyond_unicode ? 0 : length;
}

bool IsControl(std::string_view character) {
  return character < " " || (character >= "\x7f" && character < "\xc2\xa0");
}

// A failed write shows in ferror(), which is checked before exit.
void Emit(std::FILE* stream, std::string_view text) {
  std::ignore = std::fwrite(text.data(), 1, text.size(), stream);
}

void EraseTransientLine() {
  if (std::exchange(transient_line_shown, false)) Emit(stderr, "\r\x1b[K");
}

}  // namespace

bool IsUtf8(std::string_view text) {
  while (!text.empty()) {
    const size_t length = CharacterLength(text);
    if (length == 0) return false;
    text.remove_prefix(length);
  }
  return true;
}

std::string Shown(std::string_view text) {
  std::string shown;
  while (!text.empty()) {
    const std::string_view character = text.substr(0, CharacterLength(text));
    if (character.empty() || IsControl(character)) {
      shown += "\\x" + Hex(text.substr(0, 1));
      text.remove_prefix(1);
    } else {
      shown += character;
      text.remove_prefix(character.size());
    }
  }
  return shown;
}

void PrintLine(std::string_view line) {
  const std::scoped_lock lock(terminal_mutex);
  EraseTransientLine();
  Emit(stdout, Shown(line) + '\n');
}

void WarnLine(std::string_view line) {
  const std::scoped_lock lock(terminal_mutex);
  EraseTransientLine();
  std::ignore = std::fflush(stdout);
  Emit(stderr, "pcache: " + Shown(line) + '\n');
}

void ShowTransientLine(std::string_view line) {
  winsize window{};
  if (ioctl(STDERR_FILENO, TIOCGWINSZ, &window) != 0) return;
  // A line that wraps could not be erased.
  if (window.ws_col > 1) line = line.substr(0, window.ws_col - 1U);
  const std::scoped_lock lock(terminal_mutex);
  EraseTransientLine();
  Emit(stderr, Shown(line));
  transient_line_shown = !line.empty();
}

void Failures::Note(std::string_view subject, const Status& status) {
  if (status) return;
  const bool repeated_interrupt = any_.exchange(true) && Is(status, Code::kInterrupted);
  if (repeated_interrupt || status.error().message.empty()) return;
  Warn("{}: {}", subject, status.error().message);
}

}  // namespace pcache::cli
