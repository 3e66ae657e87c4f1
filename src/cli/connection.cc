#include "cli/connection.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <cctype>

#include "base/slash_path.h"
#include "base/text.h"
#include "cli/json.h"
#include "cli/local_files.h"

namespace pcache::cli {
namespace {

constexpr uint64_t kMaxCredentialBytes = 64 * kKiB;

struct CredentialSource {
  enum Rank : uint8_t { kFlag, kVariable, kFile, kAbsent };

  Rank rank = kAbsent;
  std::string name;  // For messages, which never show the text itself.
  std::string text;
  std::string path;  // Of the file that has the text, if it is in one.
};

CredentialSource FindCredential(const Arguments& arguments, std::string_view flag,
                                const std::string& variable) {
  const std::string path = arguments.Text(flag);
  if (arguments.IsTyped(flag)) return {.rank = CredentialSource::kFlag, .name = path, .path = path};
  if (std::string text = Variable(variable); !text.empty()) {
    return {.rank = CredentialSource::kVariable, .name = variable, .text = std::move(text)};
  }
  if (path.empty()) return {};
  const bool from_variable = !Variable(variable + "_FILE").empty();
  return {.rank = from_variable ? CredentialSource::kVariable : CredentialSource::kFile,
          .name = path,
          .path = path};
}

Result<std::string> CredentialText(const CredentialSource& source) {
  std::string text = source.text;
  if (!source.path.empty()) {
    text = PCACHE_TRY(DecodeText(PCACHE_TRY(ReadWholeFile(source.path, kMaxCredentialBytes))));
  }
  text = std::string(Trim(text));
  if (text.empty()) return Fail(Code::kInvalid, "{} is empty", source.name);
  return text;
}

std::optional<rpc::Credential> ParseKey(std::string_view text) {
  rpc::Credential key{.access_key = TextMember(text, "access_key"),
                      .secret = TextMember(text, "secret_key")};
  if (const auto halves = Split(text, ':'); halves.size() == 2) {
    key = {.access_key = std::string(halves[0]), .secret = std::string(halves[1])};
  }
  const auto is_word = [](std::string_view word) {
    return !word.empty() &&
           std::ranges::all_of(word, [](unsigned char c) { return std::isalnum(c) != 0; });
  };
  if (is_word(key.access_key) && is_word(key.secret)) return key;
  return std::nullopt;
}

Result<std::string> SecretFrom(const CredentialSource& source) {
  std::string secret = PCACHE_TRY(CredentialText(source));
  const auto key = ParseKey(secret);
  if (!key || key->access_key.size() != rpc::NewAccessKey().size()) return secret;
  return Fail(Code::kInvalid,
              "{} holds a key, not the cluster's secret; a key goes in --key-file or PCACHE_KEY",
              source.name);
}

}  // namespace

std::vector<Flag> CredentialFlags() {
  return {
      kSecretFileFlag,
      {"key-file", Flag::Kind::kPath, "FILE", "Holds a key from 'key add' (else PCACHE_KEY)", true},
      {"tls", Flag::Kind::kSwitch, "", "Refuse a cluster that does not use TLS", true},
  };
}

Result<std::vector<std::string>> ParseAddresses(std::string_view text) {
  std::vector<std::string> addresses;
  for (const std::string_view piece : Split(text, ',')) {
    std::string address = PCACHE_TRY(rpc::NormaliseAddress(Trim(piece)));
    if (std::ranges::count(addresses, address) == 0) addresses.push_back(std::move(address));
  }
  if (addresses.empty()) return Fail(Code::kInvalid, "expected HOST:PORT[,HOST:PORT...]");
  return addresses;
}

std::string JoinAddresses(std::span<const std::string> addresses) {
  return fmt::to_string(fmt::join(addresses, ","));
}

std::string JoinAddresses(const google::protobuf::RepeatedPtrField<std::string>& addresses) {
  return fmt::to_string(fmt::join(addresses, ","));
}

Result<ClusterUrl> ParseClusterUrl(std::string_view url) {
  url.remove_prefix(kClusterScheme.size());
  const size_t slash = std::min(url.find('/'), url.size());
  ClusterUrl parsed;
  if (slash > 0) {
    auto masters = ParseAddresses(url.substr(0, slash));
    if (!masters) {
      return Fail(Code::kInvalid, "{}; write pcache://HOST:PORT/PATH or pcache:///PATH",
                  masters.error().message);
    }
    parsed.masters = *std::move(masters);
  }
  parsed.path = "/";
  for (const std::string_view name : Split(url.substr(slash), '/')) {
    if (name == "..") parsed.path = std::string(ParentPath(parsed.path));
    if (name != "." && name != "..") parsed.path = ChildPath(parsed.path, name);
  }
  return parsed;
}

Result<std::string> GivenSecret(const Arguments& arguments) {
  const CredentialSource source = FindCredential(arguments, "secret-file", "PCACHE_SECRET");
  return source.rank == CredentialSource::kAbsent ? "" : SecretFrom(source);
}

Result<std::string> ReadSecretFile(const std::string& path) {
  return SecretFrom({.name = path, .path = path});
}

Result<std::optional<rpc::Credential>> GivenCredential(const Arguments& arguments) {
  if (arguments.IsTyped("secret-file") && arguments.IsTyped("key-file")) {
    return Fail(Code::kInvalid, "give --secret-file or --key-file, not both");
  }
  const CredentialSource secret = FindCredential(arguments, "secret-file", "PCACHE_SECRET");
  const CredentialSource key = FindCredential(arguments, "key-file", "PCACHE_KEY");
  if (secret.rank < key.rank) return rpc::Credential{.secret = PCACHE_TRY(SecretFrom(secret))};
  if (key.rank == CredentialSource::kAbsent) return std::nullopt;
  if (auto parsed = ParseKey(PCACHE_TRY(CredentialText(key)))) return parsed;
  return Fail(Code::kInvalid,
              "{} does not hold a key; expected ACCESS_KEY:SECRET_KEY, or the JSON, as 'pcache key "
              "add' prints them. The cluster's secret goes in --secret-file or PCACHE_SECRET",
              key.name);
}

std::string FormatKey(const rpc::Credential& key) {
  return fmt::format("{}:{}", key.access_key, key.secret);
}

rpc::DialOptions DialOptionsOf(const pb::ClusterAccess& access) {
  return {.credential = {.access_key = access.access_key(), .secret = access.secret()},
          .cluster = access.cluster(),
          .require_tls = access.require_tls()};
}

Result<std::unique_ptr<cluster::View>> ConnectCluster(const pb::ClusterAccess& access) {
  auto view = cluster::Connect({.masters = {access.masters().begin(), access.masters().end()},
                                .dial = DialOptionsOf(access)});
  if (!Is(view, Code::kUnreachable)) return view;
  // The "data" of pcache://data/a is taken for a host.
  const bool unknown_host = view.error().message.contains("resolve ");
  return Fail(Code::kUnreachable, "{}; {}", view.error().message,
              unknown_host ? "check the name. A path alone has three slashes: pcache:///PATH"
                           : "check the address, and that 'pcache serve' is running there");
}

WorkerId WorkerOnThisMachine(const cluster::Map& map) {
  const std::string machine = cluster::ThisMachine();
  WorkerId found = 0;
  for (const pb::Worker& worker : map.message().workers()) {
    if (machine.empty() || worker.machine() != machine) continue;
    if (worker.drain() != pb::Worker::SERVING) continue;
    if (worker.up()) return worker.id();
    found = worker.id();  // It may be restarting.
  }
  return found;
}

}  // namespace pcache::cli
