#pragma once

#include <string>

#include "origin/http/client.h"
#include "origin/s3/documents.h"

namespace pcache::origin::s3 {

// What came of one request, and what that means.
struct Reply : http::Response {
  ServiceError error;
  std::string credentials_source;

  // Another attempt might do better.
  [[nodiscard]] bool transient() const;
  [[nodiscard]] bool throttled() const;
  // Other credentials might do better.
  [[nodiscard]] bool unauthorized() const;
  // The credentials are good, but may not do this.
  [[nodiscard]] bool forbidden() const { return error.code == "AccessDenied"; }
  // The service does not know a header or parameter that was sent.
  [[nodiscard]] bool unsupported() const;
  // The key is missing, or is one that the service could never hold.
  [[nodiscard]] bool no_such_key() const;
  [[nodiscard]] bool precondition_failed() const;
};

// Reads the error out of `response`, including one that hides in a "200 OK".
[[nodiscard]] Reply Interpret(http::Response response);

// The cause of a failure and the way out, for people. Never kNotFound.
[[nodiscard]] Error Diagnose(const Reply& reply, std::string_view bucket_url);

}  // namespace pcache::origin::s3
