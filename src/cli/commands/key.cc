#include <algorithm>

#include "base/slash_path.h"
#include "base/text.h"
#include "cli/commands/commands.h"
#include "cli/json.h"
#include "cli/output.h"
#include "cli/session.h"
#include "connect/credentials.h"
#include "rpc/cluster_methods.h"

namespace pcache::cli {
namespace {

Json KeyJson(const pb::Key& key) {
  Json json = Json::Object();
  json.Set("name", key.name())
      .Set("path", key.path())
      .Set("read_only", key.read_only())
      .Set("access_key", key.access_key())
      .Set("created_ns", key.created_ns());
  return json;
}

Result<pb::Key> KeyNamed(const std::string& name) {
  if (name.empty() || !IsUtf8(name)) {
    return Fail(Code::kInvalid, "a key needs a name, in UTF-8, such as team-a");
  }
  pb::Key key;
  key.set_name(name);
  return key;
}

// A key cannot make its own directory, whose parent it may not touch.
Status PrepareKeyDirectory(const Session& session, const std::string& path) {
  const auto map = session.view().map();
  const auto& links = map->message().links();
  const auto link = std::ranges::find_if(
      links, [&](const pb::Link& each) { return IsAtOrUnder(path, each.path()); });
  if (link == links.end()) {
    if (session.IsRoot(path)) return {};
    return Fail(Code::kNotFound, "no link is there yet");
  }
  client::Client& client = session.client();
  client::NodeRef here = client.root();
  for (const std::string_view name : Split(path, '/')) {
    auto node = client.Lookup(here, name);
    if (Is(node, Code::kNotFound)) {
      node = client.Create(
          here, name,
          {.mode = S_IFDIR | (0777 & ~link->umask()), .uid = link->uid(), .gid = link->gid()});
      if (node) PCACHE_TRY(client.SyncDirectory(here));
    }
    if (!PCACHE_TRY(node).is_directory()) {
      return Fail(Code::kNotDirectory, "'{}' is not a directory", name);
    }
    here = node->ref;
  }
  return {};
}

Status RunKeyAdd(const Arguments& arguments) {
  if (!arguments.Has("path")) {
    return Fail(Code::kInvalid, "say what the key may reach with --path, such as --path /team-a");
  }
  pb::Key key = PCACHE_TRY(KeyNamed(arguments.operands.front()));
  const auto session = PCACHE_TRY(Session::OpenCluster(arguments, arguments.Text("path")));
  key.set_path(PCACHE_TRY(session->NamespacePathOf(arguments.Text("path"))));
  key.set_read_only(arguments.IsOn("read-only"));
  key.set_access_key(rpc::NewAccessKey());
  const auto added = session->view().master().Call(rpc::kAddKey, key);
  if (!added) return Wrap(added.error(), "cannot add the key " + key.name());

  const std::string secret = rpc::SecretOfKey(session->access().secret(), added->access_key());
  if (arguments.IsOn("json")) {
    PrintLine(KeyJson(*added).Set("secret_key", secret).Render());
  } else {
    PrintLine(connect::FormatKey({.access_key = added->access_key(), .secret = secret}));
    Warn("added the key {} for {}{}; it is shown only now, and goes in --key-file or PCACHE_KEY",
         key.name(), key.path(), key.read_only() ? ", read-only" : "");
  }
  if (const Status prepared = PrepareKeyDirectory(*session, key.path()); !prepared) {
    Warn("warning: {} cannot be mounted yet: {}", key.path(), prepared.error().message);
  }
  return {};
}

Status RunKeyLs(const Arguments& arguments) {
  const auto session = PCACHE_TRY(Session::OpenCluster(arguments));
  const pb::KeyList list = PCACHE_TRY(session->view().master().Call(rpc::kListKeys, {}));
  if (arguments.IsOn("json")) {
    Json keys = Json::Array();
    for (const pb::Key& key : list.keys()) keys.Append(KeyJson(key));
    PrintLine(keys.Render());
    return {};
  }
  static constexpr std::string_view kRow = "{:<16}  {:<20}  {:<10}  {}";
  Print(kRow, "NAME", "ACCESS KEY", "ACCESS", "PATH");
  for (const pb::Key& key : list.keys()) {
    Print(kRow, key.name(), key.access_key(), key.read_only() ? "read-only" : "read-write",
          key.path());
  }
  return {};
}

Status RunKeyRm(const Arguments& arguments) {
  const pb::Key key = PCACHE_TRY(KeyNamed(arguments.operands.front()));
  const auto session = PCACHE_TRY(Session::OpenCluster(arguments));
  PCACHE_TRY(session->view().master().Call(rpc::kRemoveKey, key));
  Print("Removed the key {}", key.name());
  return {};
}

}  // namespace

Command KeyAddCommand() {
  return {.name = "key add",
          .summary = "Make a key that reaches one path, and print it",
          .operands = "NAME",
          .min_operands = 1,
          .max_operands = 1,
          .flags = {{"path", Flag::Kind::kText, "PATH", "The directory that it reaches"},
                    {.name = "read-only", .help = "It may change nothing"},
                    kJsonFlag,
                    kClusterFlag},
          .run = RunKeyAdd};
}

Command KeyLsCommand() {
  return {.name = "key ls",
          .summary = "List the keys, without their secrets",
          .flags = {kJsonFlag, kClusterFlag},
          .run = RunKeyLs};
}

Command KeyRmCommand() {
  return {.name = "key rm",
          .summary = "Revoke a key, for mounts that are using it too",
          .operands = "NAME",
          .min_operands = 1,
          .max_operands = 1,
          .flags = {kClusterFlag},
          .run = RunKeyRm};
}

}  // namespace pcache::cli
