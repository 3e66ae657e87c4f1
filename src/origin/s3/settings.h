#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "origin/aws/config.h"
#include "origin/http/url.h"
#include "origin/open.h"
#include "origin/s3/provider.h"

namespace pcache::origin::s3 {

// An Address with everything filled in from the environment and the AWS files.
struct Settings {
  std::string bucket;
  std::string prefix;  // Empty or ending in '/'.
  Provider provider;
  std::optional<http::Url> endpoint;  // Unset for AWS's own, which follows the region.
  std::string region;                 // A first guess; the service may correct it.
  bool virtual_hosted = false;
  std::string credentials;
  std::string ca_bundle;
  aws::Values environment;

  // The URL that keys are appended to, after a slash.
  [[nodiscard]] http::Url BucketUrl(std::string_view bucket_region) const;
};

// `address.url` must be canonical. Sends nothing. Fails with kInvalid, naming the setting.
[[nodiscard]] Result<Settings> ResolveSettings(const Address& address, aws::Values environment);

// Whether `name` is safe to put in a host name and a signature.
[[nodiscard]] bool IsRegionName(std::string_view name);

}  // namespace pcache::origin::s3
