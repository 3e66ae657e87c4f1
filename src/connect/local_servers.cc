#include "connect/local_servers.h"

#include <unistd.h>

#include <algorithm>
#include <filesystem>

#include "base/environment.h"
#include "base/hash.h"
#include "base/slash_path.h"
#include "connect/state_layout.h"

namespace pcache::connect {
namespace {

// One for each host, because many may share a home.
std::string ListingDirectory() { return fmt::format("{}/running/{}", StateHome(), ThisHostName()); }

}  // namespace

ServerListing::ServerListing(const std::string& state)
    : link_(fmt::format("{}/{:016x}", ListingDirectory(), Hash64(state))) {
  std::error_code ignored;
  std::filesystem::create_directories(ParentPath(link_), ignored);
  std::filesystem::create_symlink(state, link_, ignored);
}

ServerListing::~ServerListing() { unlink(link_.c_str()); }

std::vector<std::string> LocalServers() {
  std::vector<std::string> states;
  std::error_code error;
  for (const auto& entry : std::filesystem::directory_iterator(ListingDirectory(), error)) {
    // A server that was killed leaves its link behind.
    std::string state = std::filesystem::read_symlink(entry, error);
    if (!error && KindOfState(state) == StateKind::kServer && DaemonOf(state)) {
      states.push_back(std::move(state));
    }
  }
  std::ranges::sort(states);
  return states;
}

}  // namespace pcache::connect
