#include "connect/credentials.h"

#include <nlohmann/json.hpp>

#include <algorithm>
#include <cctype>

#include "base/bytes.h"
#include "base/environment.h"
#include "base/text.h"

namespace pcache::connect {
namespace {

constexpr uint64_t kMaxCredentialBytes = 64 * kKiB;

struct CredentialSource {
  enum Rank : uint8_t { kFlag, kVariable, kFile, kAbsent };

  Rank rank = kAbsent;
  std::string name;  // For messages, which never show the text itself.
  std::string text;
  std::string path;  // Of the file that has the text, if it is in one.
};

CredentialSource FindCredential(const Setting& file, const std::string& variable) {
  const std::string& path = file.value;
  if (file.typed) return {.rank = CredentialSource::kFlag, .name = path, .path = path};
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

// A text member of the JSON object `document`; empty if it is not one, or has none.
std::string TextMember(std::string_view document, const std::string& key) {
  const auto parsed = nlohmann::json::parse(document, nullptr, /*allow_exceptions=*/false);
  const auto member = parsed.find(key);
  return member != parsed.end() && member->is_string() ? member->get<std::string>() : "";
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

Result<std::string> GivenSecret(const Settings& settings) {
  const CredentialSource source = FindCredential(settings.secret_file, "PCACHE_SECRET");
  return source.rank == CredentialSource::kAbsent ? "" : SecretFrom(source);
}

Result<std::string> ReadSecretFile(const std::string& path) {
  return SecretFrom({.name = path, .path = path});
}

Result<std::optional<rpc::Credential>> GivenCredential(const Settings& settings) {
  if (settings.secret_file.typed && settings.key_file.typed) {
    return Fail(Code::kInvalid, "give --secret-file or --key-file, not both");
  }
  const CredentialSource secret = FindCredential(settings.secret_file, "PCACHE_SECRET");
  const CredentialSource key = FindCredential(settings.key_file, "PCACHE_KEY");
  if (secret.rank < key.rank) return rpc::Credential{.secret = PCACHE_TRY(SecretFrom(secret))};
  if (key.rank == CredentialSource::kAbsent) return std::nullopt;
  if (auto parsed = ParseKey(PCACHE_TRY(CredentialText(key)))) return parsed;
  return Fail(Code::kInvalid,
              "{} does not hold a key; expected ACCESS_KEY:SECRET_KEY, or the JSON, as 'pcache key "
              "add' prints them. The cluster's secret goes in --secret-file or PCACHE_SECRET",
              key.name);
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

std::string FormatKey(const rpc::Credential& key) {
  return fmt::format("{}:{}", key.access_key, key.secret);
}

}  // namespace pcache::connect
