#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "dataset/entries.h"
#include "jobs/datasets/fold/sorted_table.h"
#include "proto/fold.pb.h"

// An inventory is a SortedTable of all the nodes of a tree, in the order of a manifest.
namespace pcache::jobs::fold {

struct Item {
  std::string key;
  std::string path;  // From the top, as in a manifest.
  pb::FoldNode node;

  [[nodiscard]] dataset::Traits traits() const {
    return {node.mode(), node.uid(), node.gid(), node.mtime_seconds()};
  }
};

// The top's key is empty.
[[nodiscard]] std::string ChildKey(std::string_view directory_key, std::string_view name,
                                   bool is_directory);
[[nodiscard]] std::string KeyOfFile(std::string_view path);
[[nodiscard]] std::string PathOfKey(std::string_view key);

[[nodiscard]] Result<std::optional<Item>> NextItem(SortedTable::Cursor& inventory);
// From a table that has a place under each regular file's key. Other items get a blank one.
[[nodiscard]] Result<pb::FoldPlace> NextPlace(SortedTable::Cursor& places, const Item& item);

}  // namespace pcache::jobs::fold
