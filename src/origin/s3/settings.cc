#include "origin/s3/settings.h"

#include <unistd.h>

#include <algorithm>
#include <cctype>

#include "origin/aws/chain.h"

namespace pcache::origin::s3 {
namespace {

constexpr size_t kMaxHostLabelBytes = 63;

// A dot would also break the match with the service's wildcard certificate.
bool FitsInHostName(std::string_view bucket) {
  return bucket.size() <= kMaxHostLabelBytes && std::ranges::all_of(bucket, [](char c) {
           return (c >= 'a' && c <= 'z') || (c >= '0' && c <= '9') || c == '-';
         });
}

Result<http::Url> ParseEndpoint(std::string_view text) {
  auto url = text.contains('?') || text.contains('#') ? Fail(Code::kInvalid, "it has a query")
                                                      : http::ParseUrl(text);
  if (!url) {
    return Fail(Code::kInvalid,
                "the endpoint is not a usable URL ({}); give --endpoint or AWS_ENDPOINT_URL as "
                "https://HOST[:PORT]",
                url.error().message);
  }
  if (url->host.ends_with(".bcebos.com") && !url->host.starts_with("s3.")) {
    return Fail(Code::kInvalid,
                "{} is BOS's own API; use --endpoint https://s3.REGION.bcebos.com for S3",
                url->host);
  }
  return url;
}

Status ChooseService(const Address& address, const std::string& endpoint,
                     const std::string& configured_region, Settings& settings) {
  if (!endpoint.empty()) settings.endpoint = PCACHE_TRY(ParseEndpoint(endpoint));
  settings.provider = address.provider.empty() && settings.endpoint
                          ? ProviderAt(settings.endpoint->host)
                          : PCACHE_TRY(ProviderNamed(aws::FirstSet({address.provider, "aws"})));
  const Provider& provider = settings.provider;

  const std::string region = aws::FirstSet(
      {address.region, settings.endpoint ? RegionInHost(provider, settings.endpoint->host) : "",
       configured_region});
  settings.region = aws::FirstSet({region, std::string(provider.default_region)});
  if (!IsRegionName(settings.region)) {
    return Fail(Code::kInvalid, "'{}' is not a region; give --region a name such as us-east-1",
                settings.region);
  }

  if (settings.endpoint || provider.name == "aws") return {};
  if (provider.endpoint_format.empty() ||
      (provider.endpoint_format.contains("{}") && region.empty())) {
    return Fail(Code::kInvalid, "--provider {} needs --endpoint{}", provider.name,
                provider.endpoint_format.empty() ? "" : " or --region");
  }
  settings.endpoint =
      PCACHE_TRY(ParseEndpoint(fmt::format(fmt::runtime(provider.endpoint_format), region)));
  return {};
}

Result<bool> ChooseVirtualHosting(const std::string& style, const Settings& settings) {
  const bool numeric = settings.endpoint && settings.endpoint->is_ip_address();
  if (style.empty() || style == "auto") {
    return settings.provider.virtual_hosted && !numeric && FitsInHostName(settings.bucket);
  }
  if (style != "path" && style != "virtual") {
    return Fail(Code::kInvalid, "'{}' is not an addressing style; use --addressing path or virtual",
                style);
  }
  if (style == "virtual" && numeric) {
    return Fail(Code::kInvalid,
                "virtual addressing needs an endpoint with a host name; use --addressing path");
  }
  return style == "virtual";
}

}  // namespace

http::Url Settings::BucketUrl(std::string_view bucket_region) const {
  http::Url url =
      endpoint
          ? *endpoint
          : http::Url{.scheme = "https",
                      .host = fmt::format("s3.{}.{}", bucket_region, aws::DomainOf(bucket_region))};
  if (virtual_hosted) {
    url.host = bucket + '.' + url.host;
  } else {
    url.path += '/' + bucket;
  }
  return url;
}

Result<Settings> ResolveSettings(const Address& address, aws::Values environment) {
  PCACHE_TRY(aws::CheckReference(address.credentials));
  const aws::Profiles profiles = PCACHE_TRY(aws::Profiles::Load(environment));
  const aws::Values profile = PCACHE_TRY(profiles.Selected(address.credentials));

  Settings settings;
  const std::string location = address.url.substr(address.url.find("//") + 2) + '/';
  settings.bucket = location.substr(0, location.find('/'));
  settings.prefix = location.substr(settings.bucket.size() + 1);
  settings.credentials = address.credentials;

  PCACHE_TRY(
      ChooseService(address, aws::FirstSet({address.endpoint, profiles.EndpointFor("s3", profile)}),
                    aws::FirstSet({environment.Get("AWS_REGION"),
                                   environment.Get("AWS_DEFAULT_REGION"), profile.Get("region")}),
                    settings));
  settings.virtual_hosted = PCACHE_TRY(ChooseVirtualHosting(
      aws::FirstSet({address.addressing, profile.Get("s3.addressing_style")}), settings));

  settings.ca_bundle = aws::FirstSet({environment.Get("AWS_CA_BUNDLE"), profile.Get("ca_bundle")});
  if (!settings.ca_bundle.empty() && access(settings.ca_bundle.c_str(), R_OK) != 0) {
    return Fail(Code::kInvalid, "cannot read the certificates in {}; correct AWS_CA_BUNDLE",
                settings.ca_bundle);
  }
  settings.environment = std::move(environment);
  return settings;
}

bool IsRegionName(std::string_view name) {
  return !name.empty() && name.size() <= kMaxHostLabelBytes &&
         std::ranges::all_of(name, [](char c) {
           return std::isalnum(static_cast<unsigned char>(c)) != 0 || c == '-' || c == '_';
         });
}

}  // namespace pcache::origin::s3
