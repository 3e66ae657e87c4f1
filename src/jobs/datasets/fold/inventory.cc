#include "jobs/datasets/fold/inventory.h"

#include <sys/stat.h>

#include "base/text.h"

namespace pcache::jobs::fold {

// No name has a NUL, so a directory's contents sort before its next sibling; the byte after the NUL
// puts its files before its subdirectories.
std::string ChildKey(std::string_view directory_key, std::string_view name, bool is_directory) {
  return std::string(directory_key).append({'\0', is_directory ? '\1' : '\0'}).append(name);
}

std::string KeyOfFile(std::string_view path) {
  std::string key;
  const auto names = Split(path, '/');
  for (const std::string_view& name : names) key = ChildKey(key, name, &name != &names.back());
  return key;
}

std::string PathOfKey(std::string_view key) {
  std::string path;
  for (size_t at = 0; at < key.size(); ++at) {
    if (key[at] != '\0') {
      path += key[at];
    } else if (at++ > 0) {
      path += '/';
    }
  }
  return path;
}

Result<std::optional<Item>> NextItem(SortedTable::Cursor& inventory) {
  const auto row = PCACHE_TRY(inventory.Next());
  if (!row) return std::nullopt;
  pb::FoldNode node = PCACHE_TRY(ParseRow<pb::FoldNode>(row->value));
  return Item{.key = row->key, .path = PathOfKey(row->key), .node = std::move(node)};
}

Result<pb::FoldPlace> NextPlace(SortedTable::Cursor& places, const Item& item) {
  if (!S_ISREG(item.node.mode())) return {};
  const auto row = PCACHE_TRY(places.Next());
  if (row && row->key == item.key) return ParseRow<pb::FoldPlace>(row->value);
  return Fail(Code::kCorrupt, "a scratch file has lost {}", item.path);
}

}  // namespace pcache::jobs::fold
