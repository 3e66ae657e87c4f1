#include "master/listing/cursor.h"

#include <algorithm>

#include "master/keys.h"

namespace pcache::master {
namespace {

// A page's key ends in its last name, so the first key from `name` on is the only page it can be
// in.
Result<std::shared_ptr<const Page>> PageFrom(Transaction& txn, PageCache& pages,
                                             const std::string& prefix, std::string_view name) {
  const auto records = PCACHE_TRY(txn.Scan(prefix, 1, prefix + std::string(name)));
  if (records.empty()) return nullptr;
  return pages.Open(records.front());
}

}  // namespace

DirectoryCursor::DirectoryCursor(Transaction& txn, PageCache& pages, Ino directory,
                                 const std::optional<pb::Listing>& listing, std::string_view from)
    : txn_(txn),
      pages_(pages),
      row_prefix_(keys::Entry(directory, {})),
      next_row_key_(keys::Entry(directory, from)) {
  if (listing && listing->entries() > 0) {
    page_prefix_ = keys::Pages(directory, listing->generation());
    next_page_name_ = from;
  }
}

Status DirectoryCursor::FillRows() {
  if (!rows_.empty() || !next_row_key_) return {};
  auto records = PCACHE_TRY(txn_.Scan(row_prefix_, row_batch_, *next_row_key_));
  next_row_key_.reset();
  if (records.size() == row_batch_) next_row_key_ = keys::After(records.back().key);
  rows_.assign(std::move_iterator(records.begin()), std::move_iterator(records.end()));
  row_batch_ = std::min<size_t>(row_batch_ * 4, 1024);
  return {};
}

Status DirectoryCursor::FillPage() {
  if ((page_ && index_ < page_->count()) || !next_page_name_) return {};
  page_ = PCACHE_TRY(PageFrom(txn_, pages_, page_prefix_, *next_page_name_));
  if (!page_) {
    next_page_name_.reset();
    return {};
  }
  index_ = page_->LowerBound(*next_page_name_);
  next_page_name_ = keys::After(std::string(page_->name(page_->count() - 1)));
  return {};
}

Result<std::optional<DirectoryCursor::Item>> DirectoryCursor::Next() {
  PCACHE_TRY(FillRows());
  PCACHE_TRY(FillPage());
  if (rows_.empty() && !page_) return std::nullopt;

  Item item;
  const bool row_first =
      !rows_.empty() && (!page_ || keys::RestOf(rows_.front().key) <= page_->name(index_));
  if (row_first) {
    const store::Record& record = rows_.front();
    item.name = keys::RestOf(record.key);
    item.row = PCACHE_TRY(Parse<pb::Entry>(record.key, record.value));
    item.row_revision = record.revision;
    rows_.pop_front();
  } else {
    item.name = page_->name(index_);
  }
  if (page_ && page_->name(index_) == item.name) item.listed = page_->At(index_++);
  return item;
}

Result<std::optional<Listed>> FindListed(Transaction& txn, PageCache& pages, Ino directory,
                                         const pb::Listing& listing, std::string_view name) {
  if (listing.entries() == 0) return std::nullopt;
  const auto page =
      PCACHE_TRY(PageFrom(txn, pages, keys::Pages(directory, listing.generation()), name));
  if (!page) return std::nullopt;
  const int index = page->LowerBound(name);
  if (index == page->count() || page->name(index) != name) return std::nullopt;
  return page->At(index);
}

}  // namespace pcache::master
