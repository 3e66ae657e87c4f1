#include <unistd.h>

#include "capi/call.h"
#include "capi/client.h"
#include "capi/walk.h"

namespace pcache::capi {

// Reads a directory a page at a time.
class Cursor {
 public:
  Cursor(client::Client& client, client::NodeRef directory)
      : client_(client), directory_(std::move(directory)) {}

  // `*name` lasts until the next call.
  Status Next(const char** name, pcache_attributes* attributes) {
    const std::scoped_lock lock(mutex_);
    *name = nullptr;
    while (next_ == page_.nodes.size()) {
      if (!page_.more) return {};
      page_ = PCACHE_TRY(client_.ReadDirectory(directory_, after_, /*with_state=*/false));
      next_ = 0;
      if (!page_.nodes.empty()) after_ = page_.nodes.back().ref.name;
    }
    const client::Node& node = page_.nodes[next_++];
    *name = node.ref.name.c_str();
    if (attributes != nullptr) *attributes = ToC(node.ref.ino, node.attributes);
    return {};
  }

 private:
  client::Client& client_;
  const client::NodeRef directory_;

  std::mutex mutex_;  // Guards the rest.
  client::DirectoryPage page_{.more = true};
  size_t next_ = 0;
  std::string after_;
};

}  // namespace pcache::capi

struct pcache_directory {
  std::shared_ptr<pcache::capi::SharedClient> shared;
  std::string path;
  pcache::capi::PerProcess<pcache::capi::Cursor> cursor;
  bool opened_in_check = pcache::capi::InInterruptCheck();
};

namespace pcache::capi {
namespace {

Result<std::unique_ptr<Cursor>> OpenCursor(SharedClient& shared, std::string_view path) {
  const connect::Connection& connection = *PCACHE_TRY(shared.Connection());
  const Caller caller;
  client::Node node =
      PCACHE_TRY(PCACHE_TRY(Walk(connection, caller, path, /*follow=*/true)).Existing());
  if (!node.is_directory()) return Fail(Code::kNotDirectory, "it is not a directory");
  // Searching too, since the entries come with their attributes.
  PCACHE_TRY(caller.Check(R_OK | X_OK, node));
  return std::make_unique<Cursor>(connection.client(), std::move(node.ref));
}

}  // namespace

extern "C" {

PCACHE_API int pcache_opendir(pcache_client* client, const char* path,
                              pcache_directory** directory) {
  return Run([&]() -> Status {
    PCACHE_TRY(Given(client, path, directory));
    *directory = nullptr;
    auto cursor = PCACHE_TRY(Doing("list", path, OpenCursor(*client->shared, path)));
    *directory = new pcache_directory{client->shared, path, PerProcess(std::move(cursor))};
    return {};
  });
}

PCACHE_API int pcache_readdir(pcache_directory* directory, const char** name,
                              pcache_attributes* attributes) {
  return RunOn(directory, [&]() -> Outcome {
    PCACHE_TRY(Given(name));
    Cursor* cursor = directory->cursor.Find();
    if (cursor == nullptr) return Refuse(EBADF, "the directory was opened before a fork");
    return Doing("list", directory->path, cursor->Next(name, attributes));
  });
}

PCACHE_API void pcache_closedir(pcache_directory* directory) { Free(directory); }

}  // extern "C"

}  // namespace pcache::capi
