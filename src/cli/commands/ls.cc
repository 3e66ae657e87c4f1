// ls and stat: names, with how much of each is cached and whether it is persisted.

#include <array>

#include "base/slash_path.h"
#include "cli/array_printer.h"
#include "cli/commands/commands.h"
#include "cli/json.h"
#include "cli/output.h"
#include "cli/session.h"
#include "cli/units.h"

namespace pcache::cli {
namespace {

struct Listed {
  std::string path;
  client::Node node;
  client::Residency residency;
  std::string link_target;
};

struct FileType {
  uint32_t bits;
  char letter;
  std::string_view name;
};

FileType TypeOf(uint32_t mode) {
  static constexpr auto kTypes = std::to_array<FileType>({
      {S_IFDIR, 'd', "directory"},
      {S_IFLNK, 'l', "symlink"},
      {S_IFIFO, 'p', "fifo"},
      {S_IFSOCK, 's', "socket"},
      {S_IFCHR, 'c', "character_device"},
      {S_IFBLK, 'b', "block_device"},
  });
  for (const FileType& type : kTypes) {
    if ((mode & S_IFMT) == type.bits) return type;
  }
  return {S_IFREG, '-', "file"};
}

std::string FormatMode(uint32_t mode) {
  std::string text = fmt::format("{}rwxrwxrwx", TypeOf(mode).letter);
  for (size_t bit = 0; bit < 9; ++bit) {
    if ((mode & (0400U >> bit)) == 0) text[bit + 1] = '-';
  }
  if ((mode & S_ISUID) != 0) text[3] = text[3] == 'x' ? 's' : 'S';
  if ((mode & S_ISGID) != 0) text[6] = text[6] == 'x' ? 's' : 'S';
  if ((mode & S_ISVTX) != 0) text[9] = text[9] == 'x' ? 't' : 'T';
  return text;
}

Status AddDetails(client::Client& client, std::span<Listed> entries) {
  std::vector<client::NodeRef> files;
  for (const Listed& entry : entries) {
    if (entry.node.is_file()) files.push_back(entry.node.ref);
  }
  const auto residencies = client.GetResidency(files);
  size_t next = 0;
  for (Listed& entry : entries) {
    if (S_ISLNK(entry.node.attributes.mode)) {
      entry.link_target = client.ReadLink(entry.node.ref).value_or("");
    }
    if (!entry.node.is_file()) continue;
    if (residencies) {
      entry.residency = residencies->at(next++);
    } else if (const auto own = client.GetResidency({&entry.node.ref, 1}); !Is(own, Code::kStale)) {
      // One file that was removed meanwhile must not spoil the whole page.
      entry.residency = PCACHE_TRY(own).at(0);
    }
  }
  return {};
}

Json ListedJson(const Listed& entry) {
  const client::Attributes& attributes = entry.node.attributes;
  Json json = Json::Object();
  json.Set("path", entry.path)
      .Set("name", LastName(entry.path))
      .Set("type", TypeOf(attributes.mode).name)
      .Set("size", attributes.size)
      .Set("mode", attributes.mode & 07777)
      .Set("uid", attributes.uid)
      .Set("gid", attributes.gid)
      .Set("links", attributes.nlink)
      .Set("inode", entry.node.ref.ino)
      .Set("mtime", attributes.mtime.tv_sec)
      .Set("persisted", entry.node.persisted);
  if (S_ISLNK(attributes.mode)) json.Set("target", entry.link_target);
  if (entry.node.is_file()) {
    json.Set("data_bytes", entry.residency.data_bytes)
        .Set("cached_bytes", entry.residency.cached_bytes)
        .Set("dirty_bytes", entry.residency.dirty_bytes)
        .Set("pinned", entry.residency.pinned);
  }
  return json;
}

void PrintRow(const Listed& entry, std::string_view name) {
  const client::Attributes& attributes = entry.node.attributes;
  const client::Residency& residency = entry.residency;
  const bool file = entry.node.is_file();
  Print(
      "{}  {:>10}  {}  {:>11}  {:<9}  {:<6}  {}{}{}", FormatMode(attributes.mode),
      file ? FormatSize(attributes.size) : "-", FormatTime(attributes.mtime.tv_sec),
      file ? fmt::format("{}% cached", Percent(residency.cached_bytes, residency.data_bytes)) : "",
      entry.node.persisted ? "persisted" : "pending", residency.pinned ? "pinned" : "", name,
      entry.link_target.empty() ? "" : " -> ", entry.link_target);
}

void PrintRecord(const Session& session, const Listed& entry) {
  const client::Attributes& attributes = entry.node.attributes;
  const client::Residency& residency = entry.residency;
  Print("{}", session.Display(entry.path));
  Print("  type       {}{}{}", TypeOf(attributes.mode).name,
        entry.link_target.empty() ? "" : " to ", entry.link_target);
  Print("  size       {} ({})", attributes.size, FormatSize(attributes.size));
  Print("  mode       {:04o}, user {}, group {}", attributes.mode & 07777, attributes.uid,
        attributes.gid);
  Print("  inode      {}, {}", entry.node.ref.ino, Count(attributes.nlink, "link"));
  Print("  modified   {}", FormatTime(attributes.mtime.tv_sec));
  Print("  persisted  {}", entry.node.persisted ? "yes" : "no");
  if (!entry.node.is_file()) return;
  Print("  cached     {} ({}%)", FormatSize(residency.cached_bytes),
        Percent(residency.cached_bytes, residency.data_bytes));
  Print("  pinned     {}", residency.pinned ? "yes" : "no");
}

Result<Listed> Examine(const Session& session, std::string_view operand) {
  Listed entry{.path = PCACHE_TRY(session.PathOf(operand))};
  entry.node = PCACHE_TRY(session.client().Resolve(entry.path, /*follow=*/operand.ends_with('/')));
  PCACHE_TRY(AddDetails(session.client(), {&entry, 1}));
  return entry;
}

Status ForEachListed(const Session& session, std::string_view operand,
                     const std::function<void(const Listed&)>& show) {
  const Listed top = PCACHE_TRY(Examine(session, operand));
  if (!top.node.is_directory()) show(top);
  std::string after;
  for (bool more = top.node.is_directory(); more;) {
    client::DirectoryPage page =
        PCACHE_TRY(session.client().ReadDirectory(top.node.ref, after, /*with_state=*/true));
    std::vector<Listed> entries;
    for (client::Node& node : page.nodes) {
      after = node.ref.name;
      entries.push_back({.path = ChildPath(top.path, after), .node = std::move(node)});
    }
    PCACHE_TRY(AddDetails(session.client(), entries));
    for (const Listed& entry : entries) show(entry);
    more = page.more;
  }
  return {};
}

Status RunLs(const Arguments& arguments) {
  const auto session = PCACHE_TRY(Session::Open(arguments, arguments.operands));
  const std::vector<std::string> operands = session->OrHere(arguments.operands);
  const bool json = arguments.IsOn("json");
  Failures failures;
  ArrayPrinter array;
  for (const std::string& operand : operands) {
    failures.Note(operand, ForEachListed(*session, operand, [&](const Listed& entry) {
                    if (json) {
                      array.Add(ListedJson(entry));
                    } else {
                      PrintRow(entry, operands.size() > 1 ? session->Display(entry.path)
                                                          : LastName(entry.path));
                    }
                  }));
  }
  if (json) array.Close();
  return failures.Outcome();
}

Status RunStat(const Arguments& arguments) {
  const auto session = PCACHE_TRY(Session::Open(arguments, arguments.operands));
  const bool json = arguments.IsOn("json");
  Failures failures;
  ArrayPrinter array;
  for (const std::string& operand : arguments.operands) {
    const auto entry = Examine(*session, operand);
    if (!entry) {
      failures.Note(operand, std::unexpected(entry.error()));
    } else if (json) {
      array.Add(ListedJson(*entry));
    } else {
      PrintRecord(*session, *entry);
    }
  }
  if (json) array.Close();
  return failures.Outcome();
}

}  // namespace

Command LsCommand() {
  return {.name = "ls",
          .summary = "List a directory, with what is cached and what is persisted",
          .operands = "[PATH...]",
          .max_operands = Command::kAny,
          .flags = {{.name = "long", .help = "The listing is always long", .letter = 'l'},
                    kJsonFlag,
                    kClusterFlag},
          .run = RunLs};
}

Command StatCommand() {
  return {.name = "stat",
          .summary = "Describe files in the same way",
          .operands = "PATH...",
          .min_operands = 1,
          .max_operands = Command::kAny,
          .flags = {kJsonFlag, kClusterFlag},
          .run = RunStat};
}

}  // namespace pcache::cli
