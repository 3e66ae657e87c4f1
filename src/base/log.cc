#include "base/log.h"

#include <spdlog/logger.h>
#include <spdlog/sinks/rotating_file_sink.h>
#include <spdlog/sinks/stdout_sinks.h>

#include <array>
#include <atomic>

#include "base/bytes.h"
#include "base/text.h"

namespace pcache {
namespace {

std::atomic<LogLevel> log_threshold = LogLevel::kInfo;

std::unique_ptr<spdlog::logger> NewLogger(spdlog::sink_ptr sink) {
  auto logger = std::make_unique<spdlog::logger>("pcache", std::move(sink));
  logger->set_pattern("%Y-%m-%d %H:%M:%S.%e %l: %v");
  logger->set_level(spdlog::level::debug);
  logger->flush_on(spdlog::level::debug);
  return logger;
}

std::unique_ptr<spdlog::logger>& Logger() {
  // Never destroyed: threads may log while the process exits.
  static auto* logger =
      new std::unique_ptr(NewLogger(std::make_shared<spdlog::sinks::stderr_sink_mt>()));
  return *logger;
}

}  // namespace

void LogToFile(const std::string& path) {
  try {
    Logger() =
        NewLogger(std::make_shared<spdlog::sinks::rotating_file_sink_mt>(path, 16 * kMiB, 2));
  } catch (const spdlog::spdlog_ex& failure) {
    LogWarning("cannot log to {}: {}", path, failure.what());
  }
}

void SetLogLevel(LogLevel level) { log_threshold = level; }

bool LogEnabled(LogLevel level) { return level >= log_threshold.load(std::memory_order_relaxed); }

void LogLine(LogLevel level, std::string_view text) {
  static constexpr std::array kLevels = {spdlog::level::debug, spdlog::level::info,
                                         spdlog::level::warn, spdlog::level::err};
  if (LogEnabled(level)) Logger()->log(kLevels.at(static_cast<size_t>(level)), Printable(text));
}

}  // namespace pcache
