#include "capi/client.h"

#include <algorithm>
#include <limits>
#include <map>

#include "base/environment.h"
#include "capi/call.h"

namespace pcache::capi {
namespace {

constexpr size_t kReaderThreads = 16;
constexpr size_t kMaxQueuedReaders = 256;

Result<connect::Settings> ReadSettings(const char* const* options) {
  const auto variable = [](const std::string& name) {
    return connect::Setting{.value = Variable(name), .source = name};
  };
  std::map<std::string_view, connect::Setting> given = {
      {"cluster", variable("PCACHE_CLUSTER")},   {"secret-file", variable("PCACHE_SECRET_FILE")},
      {"key-file", variable("PCACHE_KEY_FILE")}, {"tls", variable("PCACHE_TLS")},
      {"rdma", variable("PCACHE_RDMA")},
  };
  for (; options != nullptr && options[0] != nullptr; options += 2) {
    const auto setting = given.find(options[0]);
    if (setting == given.end()) {
      return Fail(Code::kInvalid,
                  "'{}' is not an option; there are cluster, secret-file, key-file, tls and rdma",
                  options[0]);
    }
    if (options[1] == nullptr || *options[1] == '\0') {
      return Fail(Code::kInvalid, "the option {} has no value", options[0]);
    }
    setting->second = {.value = options[1], .source = options[0], .typed = true};
  }
  connect::Settings settings{.cluster = given["cluster"],
                             .secret_file = given["secret-file"],
                             .key_file = given["key-file"],
                             .rdma = given["rdma"]};
  // The program may need libfabric for itself, and whoever loads it first settles its settings.
  if (settings.rdma.value.empty()) settings.rdma.value = "off";
  settings.secret_file.value = ExpandHome(settings.secret_file.value);
  settings.key_file.value = ExpandHome(settings.key_file.value);
  if (const connect::Setting& tls = given["tls"]; !tls.value.empty()) {
    const Result<bool> on = ParseSwitch(tls.value);
    if (!on) return tls.Refuse(on.error().message);
    settings.tls = *on;
  }
  return settings;
}

Result<std::shared_ptr<SharedClient>> ConnectShared(const char* const* options) {
  const connect::Settings settings = PCACHE_TRY(ReadSettings(options));
  connect::MountTable table = PCACHE_TRY(connect::MountTable::Read());
  connect::Target target = PCACHE_TRY(connect::FindTarget(table, settings, {}));
  if (target.cluster) StopBeforeOpenSslDoes();
  return std::make_shared<SharedClient>(
      PCACHE_TRY(connect::Connection::Open(std::move(table), std::move(target))));
}

// A time that 64 bits cannot hold becomes the nearest that they can.
int64_t ToNanoseconds(timespec time) {
  constexpr int64_t kSecondNs = Duration(1s).count();
  constexpr int64_t kLimit = (std::numeric_limits<int64_t>::max() / kSecondNs) - 1;
  return (std::clamp<int64_t>(time.tv_sec, -kLimit, kLimit) * kSecondNs) + time.tv_nsec;
}

}  // namespace

Attachment::Attachment(std::unique_ptr<connect::Connection> made)
    : connection(std::move(made)), readers("pcache-read", kReaderThreads, kMaxQueuedReaders) {}

SharedClient::SharedClient(std::unique_ptr<connect::Connection> connection)
    : table_(connection->table()),
      target_(connection->target()),
      attachment_(std::make_unique<Attachment>(std::move(connection))) {}

Result<Attachment*> SharedClient::Attach() {
  PerProcess<Attachment>& slot = InInterruptCheck() ? spare_ : attachment_;
  return slot.FindOrMake([this]() -> Result<std::unique_ptr<Attachment>> {
    return std::make_unique<Attachment>(PCACHE_TRY(connect::Connection::Open(table_, target_)));
  });
}

Result<const connect::Connection*> SharedClient::Connection() {
  return PCACHE_TRY(Attach())->connection.get();
}

pcache_attributes ToC(Ino ino, const client::Attributes& attributes) {
  return {.ino = ino,
          .size = attributes.size,
          .mtime_ns = ToNanoseconds(attributes.mtime),
          .ctime_ns = ToNanoseconds(attributes.ctime),
          .data_version = attributes.data_version,
          .mode = attributes.mode,
          .uid = attributes.uid,
          .gid = attributes.gid,
          .nlink = attributes.nlink,
          .atime_ns = ToNanoseconds(attributes.atime)};
}

// With C linkage, these are the functions of pcache.h whatever namespace they are defined in.
extern "C" {

PCACHE_API int pcache_connect(const char* const* options, pcache_client** client) {
  return Run([&]() -> Status {
    PCACHE_TRY(Given(client));
    *client = nullptr;
    auto shared = PCACHE_TRY(ConnectShared(options));
    *client = new pcache_client{std::move(shared)};
    return {};
  });
}

PCACHE_API void pcache_disconnect(pcache_client* client) { Free(client); }

}  // extern "C"

}  // namespace pcache::capi
