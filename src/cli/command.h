#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/clock.h"
#include "base/result.h"

namespace pcache::cli {

struct Flag {
  enum class Kind : uint8_t { kSwitch, kText, kTexts, kPath, kPaths, kAddresses };

  std::string_view name;  // Without the dashes.
  Kind kind = Kind::kSwitch;
  std::string_view value_name;
  std::string_view help;
  // Whether it is also a PCACHE_* variable and a key of the configuration file.
  bool configurable = false;
  char letter = 0;

  [[nodiscard]] bool repeats() const {
    return kind == Kind::kTexts || kind == Kind::kPaths || kind == Kind::kAddresses;
  }
  [[nodiscard]] bool is_path() const { return kind == Kind::kPath || kind == Kind::kPaths; }
};

// What the user gave a command. The accessors that parse fail with kInvalid, and name the flag,
// variable or line that the value came from.
struct Arguments {
  struct Setting {
    std::vector<std::string> values;  // Never empty. A switch is "true" or "false".
    std::string source;
    bool typed = false;
  };

  std::vector<std::string> operands;
  std::map<std::string, Setting, std::less<>> settings;  // By flag name.

  [[nodiscard]] bool Has(std::string_view flag) const { return settings.contains(flag); }
  [[nodiscard]] bool IsOn(std::string_view flag) const { return Text(flag) == "true"; }
  // Whether it was on the command line.
  [[nodiscard]] bool IsTyped(std::string_view flag) const;
  // Empty if it was not given.
  [[nodiscard]] std::string Text(std::string_view flag) const;
  [[nodiscard]] std::vector<std::string> Texts(std::string_view flag) const;
  [[nodiscard]] Result<uint64_t> Size(std::string_view flag, uint64_t otherwise) const;
  [[nodiscard]] Result<Duration> Time(std::string_view flag, Duration otherwise) const;
  [[nodiscard]] Result<uint32_t> Number(std::string_view flag, uint32_t otherwise, int base,
                                        uint32_t maximum) const;
  // The position of the value among `choices`.
  [[nodiscard]] Result<size_t> Choice(std::string_view flag, size_t otherwise,
                                      const std::vector<std::string_view>& choices) const;

  // The error for a flag that was given but cannot be used.
  [[nodiscard]] std::unexpected<Error> Refuse(std::string_view flag, std::string_view why) const;
};

struct Command {
  static constexpr size_t kAny = SIZE_MAX;

  std::string_view name;  // "warm", or a group and a verb: "job ls".
  std::string_view summary;
  std::string_view operands;  // As help shows them.
  size_t min_operands = 0;
  size_t max_operands = 0;
  std::vector<Flag> flags;
  // kInvalid exits with 2 and any other error with 1. An empty message has been reported already.
  Status (*run)(const Arguments&) = nullptr;

  // Its table in the configuration file.
  [[nodiscard]] std::string_view group() const { return name.substr(0, name.find(' ')); }
};

inline constexpr Flag kJsonFlag{.name = "json", .help = "Report as JSON"};
// AllCommands adds CredentialFlags beside it.
inline constexpr Flag kClusterFlag{.name = "cluster",
                                   .kind = Flag::Kind::kText,
                                   .value_name = "WHERE",
                                   .help = "HOST:PORT,... or a mount, when no path lies inside one",
                                   .configurable = true};

}  // namespace pcache::cli
