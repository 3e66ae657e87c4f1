#include "cli/daemon/identity.h"

#include <arpa/inet.h>
#include <ifaddrs.h>
#include <net/if.h>
#include <unistd.h>

#include <array>
#include <memory>
#include <sstream>

#include "base/local_files.h"

namespace pcache::cli {
namespace {

constexpr std::string_view kIdentityFormat = "pcache-server-1";
constexpr size_t kMaxIdentityBytes = 4096;

// The first interface that others may reach. More are used only when each is named with --listen,
// since a machine also has bridges whose addresses mean something else on the next one.
Result<std::string> OwnAddress() {
  ifaddrs* first = nullptr;
  if (getifaddrs(&first) != 0) return FailErrno(errno, "list the network interfaces");
  const std::unique_ptr<ifaddrs, decltype(&freeifaddrs)> all(first, freeifaddrs);
  for (const ifaddrs* each = first; each != nullptr; each = each->ifa_next) {
    if (each->ifa_addr == nullptr || each->ifa_addr->sa_family != AF_INET ||
        (each->ifa_flags & (IFF_RUNNING | IFF_LOOPBACK)) != IFF_RUNNING) {
      continue;
    }
    std::array<char, INET_ADDRSTRLEN> text{};
    inet_ntop(AF_INET, &reinterpret_cast<const sockaddr_in*>(each->ifa_addr)->sin_addr, text.data(),
              text.size());
    return text.data();
  }
  return "127.0.0.1";
}

std::string PortSuffix(const std::string& address) { return address.substr(address.rfind(':')); }

}  // namespace

Result<Identity> LoadIdentity(const std::string& state) {
  const std::string path = state + "/identity";
  std::istringstream text(PCACHE_TRY(ReadWholeFile(path, kMaxIdentityBytes)));
  std::string format;
  Identity identity;
  if (!(text >> format >> std::hex >> identity.id) || format != kIdentityFormat ||
      identity.id == 0) {
    return Fail(Code::kCorrupt, "{} is damaged, or from a later version of PCache", path);
  }
  text >> identity.cluster;
  return identity;
}

Status SaveIdentity(const std::string& state, const Identity& identity) {
  return ReplaceFile(state + "/identity", fmt::format("{} {:016x} {}\n", kIdentityFormat,
                                                      identity.id, identity.cluster));
}

Result<std::vector<std::string>> AdvertisedAddresses(const std::vector<std::string>& listening,
                                                     const std::vector<std::string>& advertise) {
  if (listening.empty()) return Fail(Code::kInvalid, "a server needs an address; see --listen");
  std::vector<std::string> addresses = advertise.empty() ? listening : advertise;
  for (std::string& address : addresses) {
    if (address.ends_with(":0")) address.replace(address.size() - 2, 2, PortSuffix(listening[0]));
    if (address.starts_with("0.0.0.0:") || address.starts_with("[::]:")) {
      address = PCACHE_TRY(OwnAddress()) + PortSuffix(address);
    }
  }
  return addresses;
}

bool IsLoopback(std::string_view address) {
  return address.starts_with("127.") || address.starts_with("[::1]:") ||
         address.starts_with("localhost:");
}

}  // namespace pcache::cli
