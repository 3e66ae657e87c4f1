#pragma once

#include <string>
#include <vector>

// The servers that this user runs on this machine, so that commands find them without flags. Each
// is a symbolic link to its state directory, beside the default state directories.
namespace pcache::connect {

// Lists the server while it lives. A home that cannot be written only leaves it unlisted.
class ServerListing {
 public:
  explicit ServerListing(const std::string& state);
  ~ServerListing();
  ServerListing(const ServerListing&) = delete;
  ServerListing& operator=(const ServerListing&) = delete;

 private:
  std::string link_;
};

// The state directories of those that are running or starting. A server itself must not ask.
[[nodiscard]] std::vector<std::string> LocalServers();

}  // namespace pcache::connect
