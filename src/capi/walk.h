#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "capi/caller.h"
#include "connect/connection.h"

namespace pcache::capi {

// Where a path leads.
struct Place {
  // The directory and the name in it. The root has neither.
  std::optional<client::Node> directory;
  std::string name;
  std::optional<client::Node> node;  // Nothing if only the last name is missing.
  std::string path;                  // In the namespace, free of symbolic links.

  // Fails with kNotFound.
  [[nodiscard]] Result<client::Node> Existing() const;
};

// Follows a user's path as the kernel would in a mount: it sees every change that has returned,
// needs search permission all the way, and follows symbolic links (a final one only if `follow`).
// A link that leads out of this PCache is kCrossLink.
[[nodiscard]] Result<Place> Walk(const connect::Connection& connection, const Caller& caller,
                                 std::string_view path, bool follow);

}  // namespace pcache::capi
