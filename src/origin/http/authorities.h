#pragma once

namespace pcache::origin::http {

// Where trusted certificates are. Either may be null.
struct Authorities {
  const char* file = nullptr;
  const char* directory = nullptr;  // With a file for each, named by its hash.
};

// This machine's own. libcurl knows only where they were on the distribution that built it, and a
// wheel takes it to others.
[[nodiscard]] Authorities SystemAuthorities();

}  // namespace pcache::origin::http
