#include "store/etcd/url.h"

#include <arpa/inet.h>
#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <charconv>

#include "base/text.h"
#include "store/etcd/etcd_store.h"

namespace pcache::store::etcd {
namespace {

constexpr std::string_view kScheme = "etcd://";
constexpr std::string_view kDefaultPrefix = "pcache";
constexpr uint16_t kDefaultPort = 2379;

bool IsPlainName(std::string_view name) {
  return !name.empty() && std::ranges::all_of(name, [](char c) {
    return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z') || (c >= '0' && c <= '9') || c == '.' ||
           c == '-' || c == '_';
  });
}

Result<std::string> ParseHost(std::string_view text) {
  if (text.starts_with('[') && text.ends_with(']')) {
    in6_addr address{};
    std::array<char, INET6_ADDRSTRLEN> shortest{};
    if (inet_pton(AF_INET6, std::string(text.substr(1, text.size() - 2)).c_str(), &address) == 1) {
      return fmt::format("[{}]", inet_ntop(AF_INET6, &address, shortest.data(), shortest.size()));
    }
  }
  if (!IsPlainName(text)) {
    return Fail(Code::kInvalid, "'{}' is not a host name or an address (IPv6 goes in brackets)",
                Printable(text));
  }
  std::string host(text);
  for (char& c : host) c = c >= 'A' && c <= 'Z' ? static_cast<char>(c - 'A' + 'a') : c;
  return host;
}

Result<std::string> ParseEndpoint(std::string_view text) {
  const size_t colon = text.ends_with(']') ? std::string_view::npos : text.rfind(':');
  const std::string host = PCACHE_TRY(ParseHost(text.substr(0, colon)));
  uint16_t port = kDefaultPort;
  if (colon != std::string_view::npos) {
    const std::string_view digits = text.substr(colon + 1);
    const auto [end, error] = std::from_chars(digits.begin(), digits.end(), port);
    if (error != std::errc() || end != digits.end() || port == 0) {
      return Fail(Code::kInvalid, "'{}' is not a port from 1 to 65535", Printable(digits));
    }
  }
  return fmt::format("{}:{}", host, port);
}

Result<Url> ParseAfterScheme(std::string_view text) {
  const size_t slash = std::min(text.find('/'), text.size());
  Url url;
  for (const std::string_view endpoint : Split(text.substr(0, slash), ',')) {
    url.endpoints.push_back(PCACHE_TRY(ParseEndpoint(endpoint)));
  }
  if (url.endpoints.empty()) return Fail(Code::kInvalid, "it names no host");
  std::ranges::sort(url.endpoints);
  url.endpoints.erase(std::ranges::unique(url.endpoints).begin(), url.endpoints.end());

  const std::vector<std::string_view> names = Split(text.substr(slash), '/');
  url.prefix = names.empty() ? std::string(kDefaultPrefix) : fmt::to_string(fmt::join(names, "/"));
  if (!std::ranges::all_of(names, IsPlainName) || url.prefix.size() > kMaxUrlPrefixBytes) {
    return Fail(Code::kInvalid, "its prefix may have up to {} letters, digits and any of . - _ /",
                kMaxUrlPrefixBytes);
  }
  return url;
}

}  // namespace

std::string Url::Canonical() const {
  return fmt::format("{}{}{}", kScheme, fmt::join(endpoints, ","),
                     prefix == kDefaultPrefix ? "" : "/" + prefix);
}

Result<Url> ParseUrl(std::string_view text) {
  // Not echoed, since it may hold a password.
  if (text.contains('@')) {
    return Fail(Code::kInvalid, "an etcd URL cannot hold a user or password; give them separately");
  }
  Result<Url> url =
      text.starts_with(kScheme)
          ? ParseAfterScheme(text.substr(kScheme.size()))
          : Fail(Code::kInvalid, "write it as etcd://HOST:PORT[,HOST:PORT...][/PREFIX]");
  if (!url) return Wrap(url.error(), fmt::format("bad etcd URL '{}'", Printable(text)));
  return url;
}

}  // namespace pcache::store::etcd

namespace pcache::store {

Result<std::string> CanonicalEtcdUrl(std::string_view url) {
  return PCACHE_TRY(etcd::ParseUrl(url)).Canonical();
}

}  // namespace pcache::store
