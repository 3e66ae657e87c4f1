#pragma once

#include <string>
#include <string_view>

#include "origin/aws/config.h"
#include "origin/aws/credentials.h"
#include "origin/http/client.h"

namespace pcache::origin::aws {

// Fails with kInvalid unless `reference` is empty, anonymous, profile:NAME, role:ARN or file:PATH.
[[nodiscard]] Status CheckReference(std::string_view reference);

// The domain of AWS's services in `region`.
[[nodiscard]] std::string_view DomainOf(std::string_view region);

// Finds the credentials that `reference` names, or with none the first that the AWS tools would.
// Reads every file afresh. Fails with kDenied, kUnavailable or kInterrupted.
[[nodiscard]] Result<Credentials> FindCredentials(std::string_view reference,
                                                  const Values& environment,
                                                  const std::string& region, http::Client& client);

}  // namespace pcache::origin::aws
