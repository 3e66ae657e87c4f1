#include "origin/s3/provider.h"

#include <array>

#include "base/text.h"

namespace pcache::origin::s3 {
namespace {

constexpr Provider kPlainS3{.name = "minio"};

constexpr std::array kProviders{
    Provider{.name = "aws",
             .domain = ".amazonaws.com",
             .endpoint_format = "s3.{}.amazonaws.com",
             .virtual_hosted = true},
    kPlainS3,
    Provider{.name = "oss",
             .domain = ".aliyuncs.com",
             .endpoint_format = "oss-{}.aliyuncs.com",
             .virtual_hosted = true,
             .takes_preconditions = false,
             .forbid_overwrite_header = "x-oss-forbid-overwrite"},
    Provider{.name = "obs",
             .domain = ".myhuaweicloud.com",
             .endpoint_format = "obs.{}.myhuaweicloud.com",
             .virtual_hosted = true,
             .lists_v2 = false,
             .keys_hold_control_characters = false},
    Provider{.name = "bos",
             .domain = ".bcebos.com",
             .endpoint_format = "s3.{}.bcebos.com",
             .virtual_hosted = true},
    Provider{.name = "gcs",
             .domain = "storage.googleapis.com",
             .endpoint_format = "storage.googleapis.com",
             .default_region = "auto",
             .takes_preconditions = false,
             .copies_parts = false,
             .keys_hold_control_characters = false,
             .transcodes_gzip = true},
    Provider{.name = "r2",
             .domain = ".r2.cloudflarestorage.com",
             .default_region = "auto",
             .takes_multipart_preconditions = false,
             .needs_equal_parts = true},
};

}  // namespace

Result<Provider> ProviderNamed(std::string_view name) {
  std::string names;
  for (const Provider& provider : kProviders) {
    if (provider.name == name) return provider;
    names += fmt::format("{}{}", names.empty() ? "" : ", ", provider.name);
  }
  return Fail(Code::kInvalid, "'{}' is not a provider; --provider takes one of {}", name, names);
}

Provider ProviderAt(std::string_view host) {
  if (host.ends_with(".cn")) host.remove_suffix(3);
  // A load balancer or a virtual machine in AWS's domain runs somebody's own server.
  if (host.ends_with(".amazonaws.com") && !host.starts_with("s3") && !host.contains(".s3.")) {
    return kPlainS3;
  }
  for (const Provider& provider : kProviders) {
    if (!provider.domain.empty() && host.ends_with(provider.domain)) return provider;
  }
  return kPlainS3;
}

std::string RegionInHost(const Provider& provider, std::string_view host) {
  const size_t domain = host.rfind(provider.domain);
  if (!provider.endpoint_format.contains("{}") || domain == std::string_view::npos) return {};
  const auto labels = Split(host.substr(0, domain), '.');
  if (labels.empty()) return {};
  std::string_view label = labels.back();
  if (label.ends_with("-internal")) label = label.substr(0, label.rfind('-'));
  if (label.starts_with("oss-")) return std::string(label.substr(label.find('-') + 1));
  return labels.size() > 1 && label != "vpce" ? std::string(label) : "";
}

}  // namespace pcache::origin::s3
