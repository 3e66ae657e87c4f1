#include "cli/config.h"

#include <toml++/toml.h>

#include <algorithm>
#include <cctype>

#include "base/bytes.h"
#include "base/local_files.h"
#include "base/text.h"
#include "cli/units.h"

namespace pcache::cli {
namespace {

constexpr uint64_t kMaxConfigBytes = kMiB;

void ApplyVariables(const Command& command, Arguments& arguments) {
  for (const Flag& flag : command.flags) {
    if (!flag.configurable) continue;
    Arguments::Setting setting{.source = VariableName(flag)};
    const std::string value = Variable(setting.source);
    if (flag.repeats()) {
      const char separator = flag.kind == Flag::Kind::kAddresses ? ',' : ':';
      for (const std::string_view piece : Split(value, separator))
        setting.values.emplace_back(piece);
    } else if (!value.empty()) {
      setting.values.push_back(value);
    }
    if (!setting.values.empty()) arguments.settings.emplace(flag.name, std::move(setting));
  }
}

Result<toml::table> ParseToml(const std::string& path) {
  const auto bytes = ReadWholeFile(path, kMaxConfigBytes);
  if (!bytes) return Fail(Code::kInvalid, "configuration file: {}", bytes.error().message);
  auto text = DecodeText(*bytes);
  if (!text) return Wrap(std::move(text).error(), path);
  try {
    return toml::parse(*text);
  } catch (const toml::parse_error& error) {
    return Fail(Code::kInvalid,
                "{}, line {}: {}. The file must be TOML, with text in quotes: memory = \"2G\"",
                path, error.source().begin.line, error.description());
  }
}

// The flags that may appear in the table `group`.
std::map<std::string_view, Flag> KeysOfTable(std::span<const Command> commands,
                                             std::string_view group) {
  std::map<std::string_view, Flag> keys;
  for (const Command& command : commands) {
    for (const Flag& flag : command.flags) {
      if (command.group() == group && flag.configurable) keys.emplace(flag.name, flag);
    }
  }
  return keys;
}

Result<std::string> ScalarText(const toml::node& node, const Flag& flag, const std::string& file) {
  if (const auto* text = node.as_string()) {
    if (!flag.is_path() || text->get().empty()) return text->get();
    // A relative path means the same wherever the command is run.
    const std::string path = ExpandHome(text->get());
    return path.starts_with('/') ? path : file.substr(0, file.rfind('/') + 1) + path;
  }
  // TOML would hand over 0o022 as 18, which read as octal again is another mask.
  if (flag.is_path() || flag.name == "umask") return Fail(Code::kInvalid, "put it in quotes");
  if (const auto* integer = node.as_integer()) return std::to_string(integer->get());
  if (const auto* number = node.as_floating_point()) return fmt::format("{}", number->get());
  if (const auto* boolean = node.as_boolean()) return boolean->get() ? "true" : "false";
  if (node.is_array() && (flag.name == "roles" || flag.name == "cluster")) {
    return Fail(Code::kInvalid, "expected one text with commas, such as \"a,b\"");
  }
  return Fail(Code::kInvalid, "expected one value: text in quotes, a number, true or false");
}

Result<std::vector<std::string>> ValuesOf(const toml::node& node, const Flag& flag,
                                          const std::string& file) {
  std::vector<std::string> values;
  if (const toml::array* array = node.as_array(); array != nullptr && flag.repeats()) {
    for (const toml::node& element : *array) {
      values.push_back(PCACHE_TRY(ScalarText(element, flag, file)));
    }
  } else {
    values.push_back(PCACHE_TRY(ScalarText(node, flag, file)));
  }
  return values;
}

Result<Arguments> ReadTable(const toml::table& table, std::string_view group,
                            const std::map<std::string_view, Flag>& keys, const std::string& file) {
  Arguments found;
  for (const auto& [key, node] : table) {
    const std::string source =
        fmt::format("{}, line {}: {}", file, key.source().begin.line, key.str());
    std::string name(key.str());
    std::ranges::replace(name, '_', '-');
    const auto flag = keys.find(name);
    if (flag == keys.end()) {
      std::string known;
      for (const auto& [known_name, unused] : keys) known += fmt::format(" {}", known_name);
      return Fail(Code::kInvalid, "{} is not a key of [{}], which takes:{}", source, group, known);
    }
    if (found.Has(name)) return Fail(Code::kInvalid, "{} is set twice; keep one", source);
    auto values = ValuesOf(node, flag->second, file);
    if (!values) return Wrap(std::move(values).error(), source);
    if (!values->empty()) found.settings[name] = {.values = *std::move(values), .source = source};
  }
  return found;
}

Status ApplyFile(const std::string& file, const Command& command, std::span<const Command> commands,
                 Arguments& arguments) {
  const toml::table document = PCACHE_TRY(ParseToml(file));
  for (const auto& [group, node] : document) {
    const auto line = group.source().begin.line;
    if (!node.is_table()) {
      return Fail(Code::kInvalid, "{}, line {}: {} must be in a command's table, such as [{}]",
                  file, line, group.str(), command.group());
    }
    const auto keys = KeysOfTable(commands, group.str());
    if (keys.empty()) {
      return Fail(Code::kInvalid, "{}, line {}: [{}] is not a command with settings, as [mount] is",
                  file, line, group.str());
    }
    Arguments found = PCACHE_TRY(ReadTable(*node.as_table(), group.str(), keys, file));
    if (group.str() == command.group()) arguments.settings.merge(found.settings);
  }
  return {};
}

Status NormaliseValues(const Command& command, Arguments& arguments) {
  for (const Flag& flag : command.flags) {
    const auto setting = arguments.settings.find(flag.name);
    if (setting == arguments.settings.end()) continue;
    for (std::string& value : setting->second.values) {
      if (value.empty() || value.contains('\0')) {
        return Fail(
            Code::kInvalid, "{} {}", setting->second.source,
            value.empty() ? "is empty; give it a value, or leave it out" : "has a NUL byte");
      }
      if (flag.is_path()) value = ExpandHome(value);
      if (flag.kind != Flag::Kind::kSwitch) continue;
      const auto on = ParseSwitch(value);
      if (!on) return arguments.Refuse(flag.name, on.error().message);
      value = *on ? "true" : "false";
    }
  }
  return {};
}

}  // namespace

std::string VariableName(const Flag& flag) {
  std::string name = "PCACHE_";
  for (const char c : flag.name) name += c == '-' ? '_' : static_cast<char>(std::toupper(c));
  return name;
}

Status ApplyConfiguration(const Command& command, std::span<const Command> commands,
                          Arguments& arguments) {
  ApplyVariables(command, arguments);
  const bool named = arguments.Has("config");
  const std::string file = named ? arguments.Text("config") : Variable("PCACHE_CONFIG");
  if (named || !file.empty()) PCACHE_TRY(ApplyFile(ExpandHome(file), command, commands, arguments));
  return NormaliseValues(command, arguments);
}

}  // namespace pcache::cli
