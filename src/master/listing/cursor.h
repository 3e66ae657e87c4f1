#pragma once

#include <deque>
#include <optional>

#include "master/listing/page.h"
#include "master/transaction.h"

namespace pcache::master {

// Walks a directory's rows and listing together, in order of name, in a transaction's snapshot.
class DirectoryCursor {
 public:
  // What the store has for one name: a row, a folded entry or both.
  struct Item {
    std::string name;
    std::optional<pb::Entry> row;
    Revision row_revision = 0;
    std::optional<Listed> listed;
  };

  // Starts at the first name that is not less than `from`. Without `listing`, there are only rows.
  DirectoryCursor(Transaction& txn, PageCache& pages, Ino directory,
                  const std::optional<pb::Listing>& listing, std::string_view from = {});

  [[nodiscard]] Result<std::optional<Item>> Next();

 private:
  Status FillRows();
  Status FillPage();

  Transaction& txn_;
  PageCache& pages_;

  const std::string row_prefix_;
  std::optional<std::string> next_row_key_;  // Nothing once the rows have run out.
  std::deque<store::Record> rows_;
  size_t row_batch_ = 16;

  std::string page_prefix_;
  std::optional<std::string> next_page_name_;  // Nothing once the pages have run out.
  std::shared_ptr<const Page> page_;
  int index_ = 0;
};

// One folded entry, ignoring the rows.
[[nodiscard]] Result<std::optional<Listed>> FindListed(Transaction& txn, PageCache& pages,
                                                       Ino directory, const pb::Listing& listing,
                                                       std::string_view name);

}  // namespace pcache::master
