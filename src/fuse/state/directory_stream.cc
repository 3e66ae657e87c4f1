#include "fuse/state/directory_stream.h"

#include <algorithm>

namespace pcache::fuse {
namespace {

constexpr size_t kPagesWithNames = 32;

}  // namespace

Result<DirectoryStream::Run> DirectoryStream::Read(uint64_t offset, const Fetch& fetch) {
  if (pages_.empty()) PCACHE_TRY(Load("", fetch));
  size_t index = PCACHE_TRY(Seek(offset, fetch));
  while (index >= current_.nodes.size() && current_.more) {
    if (current_.nodes.empty()) return Fail(Code::kInternal, "an empty page promises more");
    index -= current_.nodes.size();
    PCACHE_TRY(Load(current_.nodes.back().ref.name, fetch));
  }
  index = std::min(index, current_.nodes.size());
  return Run{.nodes = std::span(current_.nodes).subspan(index),
             .offset = pages_.back().offset + index};
}

void DirectoryStream::Describe(uint64_t asked_offset, const Run& run, size_t count,
                               pb::DirectoryNote& note) const {
  const Page& page = pages_.back();
  const size_t index = run.offset - page.offset;
  note.set_asked_offset(asked_offset);
  note.set_offset(run.offset);
  note.set_after(index > 0 ? current_.nodes[index - 1].ref.name : page.after);
  note.clear_names();
  for (const client::Node& node : run.nodes.first(count)) note.add_names(node.ref.name);
  note.set_unused_offset(page.offset + page.count + 1);
}

void DirectoryStream::Inherit(const pb::DirectoryNote& note) {
  if (note.unused_offset() == 0) return;
  pages_ = {
      {.offset = kStart},
      {.offset = std::clamp(note.asked_offset(), kStart, note.offset()), .after = note.after()},
      {.offset = note.offset(),
       .after = note.after(),
       .names = {note.names().begin(), note.names().end()}},
      // No offset leads to this one, so the next Read loads a page.
      {.offset = note.unused_offset()}};
}

Result<size_t> DirectoryStream::Seek(uint64_t offset, const Fetch& fetch) {
  const auto next = std::ranges::upper_bound(pages_, std::max(offset, kStart), {}, &Page::offset);
  const Page& page = *std::prev(next);
  const size_t index = std::max(offset, kStart) - page.offset;
  if (next == pages_.end()) return index;

  const bool named = index > 0 && index <= page.names.size();
  PCACHE_TRY(Load(named ? page.names[index - 1] : page.after, fetch));
  return named ? 0 : index;
}

Status DirectoryStream::Load(std::string after, const Fetch& fetch) {
  current_ = PCACHE_TRY(fetch(after));
  // The end of one page and the start of the next get different offsets, since after a seek they
  // are different places.
  Page page{.offset = pages_.empty() ? kStart : pages_.back().offset + pages_.back().count + 1,
            .count = current_.nodes.size(),
            .after = std::move(after)};
  page.names.reserve(page.count);
  for (const client::Node& node : current_.nodes) page.names.push_back(node.ref.name);
  pages_.push_back(std::move(page));
  if (pages_.size() > kPagesWithNames) {
    pages_[pages_.size() - kPagesWithNames - 1].names = std::vector<std::string>();
  }
  return {};
}

}  // namespace pcache::fuse
