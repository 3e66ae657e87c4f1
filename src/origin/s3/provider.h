#pragma once

#include <string>
#include <string_view>

#include "base/result.h"

namespace pcache::origin::s3 {

// How one service departs from AWS, as far as is known beforehand. What a service turns out to
// reject at run time is dropped then, whatever this says.
struct Provider {
  std::string_view name;
  std::string_view domain;           // Its endpoints end with this.
  std::string_view endpoint_format;  // Takes the region. Empty if there is no standard endpoint.
  std::string_view default_region = "us-east-1";
  bool virtual_hosted = false;
  bool lists_v2 = true;
  bool takes_preconditions = true;
  bool takes_multipart_preconditions = true;
  // The header that stands in for "If-None-Match: *".
  std::string_view forbid_overwrite_header;
  bool copies_parts = true;
  bool needs_equal_parts = false;
  bool keys_hold_control_characters = true;
  // Decompresses gzipped objects, ignoring Range, unless the client says that it accepts gzip.
  bool transcodes_gzip = false;
};

// Fails with kInvalid, listing the names.
[[nodiscard]] Result<Provider> ProviderNamed(std::string_view name);

// A host that is not recognised is treated like MinIO: plain S3, addressed by path.
[[nodiscard]] Provider ProviderAt(std::string_view host);

// The region that a provider's host name spells out, or nothing.
[[nodiscard]] std::string RegionInHost(const Provider& provider, std::string_view host);

}  // namespace pcache::origin::s3
