#include "cli/watch/access_log.h"

#include <nlohmann/json.hpp>

#include <cerrno>
#include <fstream>

#include "base/text.h"
#include "cli/watch/feed.h"
#include "rpc/tracer.h"

namespace pcache::cli {
namespace {

constexpr std::string_view kAccessLogFormat = "pcache-access-log";
constexpr uint64_t kAccessLogVersion = 1;
constexpr size_t kMaxAccessLogLine = 256 * kKiB;

// These throw if a member is of the wrong type.
uint64_t CountIn(const nlohmann::json& line, const char* name) {
  return line.contains(name) ? line.at(name).get_ref<const uint64_t&>() : 0;
}

pb::TraceEvent EventOfLine(const nlohmann::json& line) {
  pb::TraceEvent event;
  event.set_began_ns(line.value("time_ns", int64_t{0}));
  event.set_operation(line.at("operation").get<std::string>());
  event.set_path(line.value("path", ""));
  // Names that differ only in bytes that are not UTF-8 are different files.
  if (line.contains("path_hex"))
    event.mutable_path()->append(line.at("path_hex").get<std::string>());
  event.set_offset(CountIn(line, "offset"));
  event.set_length(CountIn(line, "length"));
  event.set_file_size(CountIn(line, "file_size"));
  event.set_error(line.value("error", ""));
  const nlohmann::json hops = line.value("ns", nlohmann::json::object());
  for (const std::string_view hop : kHopNames)
    event.add_hop_ns(hops.value(std::string(hop), int64_t{0}));
  return event;
}

Result<uint64_t> CacheOfHeading(const std::string& path, const nlohmann::json& heading) {
  if (!heading.is_object() || heading.value("format", "") != kAccessLogFormat) {
    return Fail(Code::kInvalid, "{} is not an access log; 'pcache trace --record FILE' makes one",
                path);
  }
  if (heading.value("version", uint64_t{0}) > kAccessLogVersion) {
    return Fail(Code::kUnsupported, "{} was recorded by a later version of PCache", path);
  }
  return heading.value("cache_bytes", uint64_t{0});
}

}  // namespace

std::string AccessLogHeading(uint64_t cache_bytes) {
  return Json::Object()
      .Set("format", kAccessLogFormat)
      .Set("version", kAccessLogVersion)
      .Set("cache_bytes", cache_bytes)
      .Render();
}

std::string AccessLogLine(const pb::TraceEvent& event) {
  Json line = Json::Object();
  line.Set("time_ns", event.began_ns())
      .Set("caller", event.caller())
      .Set("operation", event.operation())
      .Set("path", event.path());
  if (event.length() != 0) line.Set("offset", event.offset()).Set("length", event.length());
  if (event.file_size() != 0) line.Set("file_size", event.file_size());
  if (!event.error().empty()) line.Set("error", event.error());
  return line.Set("ns", HopTotals{rpc::HopTimesOf(event.hop_ns())}.ToJson()).Render();
}

Result<uint64_t> ReadAccessLog(const std::string& path,
                               const std::function<Status(const pb::TraceEvent&)>& visit) {
  std::ifstream file(path);
  if (!file) return FailErrno(errno, "cannot read " + path);
  std::string buffer(kMaxAccessLogLine, '\0');
  const auto next_line = [&] {
    file.getline(buffer.data(), std::ssize(buffer));
    return Trim(std::string_view(buffer).substr(0, buffer.find('\0')));
  };
  uint64_t number = 1;
  try {
    const uint64_t cache_bytes =
        PCACHE_TRY(CacheOfHeading(path, nlohmann::json::parse(next_line(), nullptr, false)));
    while (!file.eof()) {
      ++number;
      const std::string_view text = next_line();
      if (file.fail() && !file.eof())
        return Fail(Code::kInvalid, "{}:{}: the line is too long", path, number);
      const auto line = nlohmann::json::parse(text, nullptr, false);
      if (text.empty() || (line.is_discarded() && file.eof())) continue;
      PCACHE_TRY(visit(EventOfLine(line)));
    }
    return cache_bytes;
  } catch (const nlohmann::json::exception&) {
    return Fail(Code::kInvalid, "{}:{}: that is not a request as 'pcache trace' records one", path,
                number);
  }
}

}  // namespace pcache::cli
