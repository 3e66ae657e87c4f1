#include "master/listing/page.h"

#include <algorithm>

#include "base/hash.h"
#include "master/listing/packing.h"
#include "master/traits.h"
#include "master/transaction.h"
#include "rpc/content.h"

namespace pcache::master {
namespace {

constexpr int kPageEntries = 1000;
constexpr size_t kPageExtraBytes = 256 * kKiB;
constexpr int kTypeShift = 12;
constexpr std::string_view kPageMagic = "\x01";

using SizeColumn = google::protobuf::RepeatedField<uint32_t>;

// Turns sizes into end offsets, and says whether they account for `text` exactly.
bool Accumulate(SizeColumn& sizes, int count, std::string_view text) {
  uint64_t end = 0;
  for (uint32_t& size : sizes) size = static_cast<uint32_t>(end += size);
  return sizes.size() == count && end == text.size();
}

std::string_view Cell(std::string_view text, const SizeColumn& ends, int index) {
  const uint32_t begin = index == 0 ? 0 : ends[index - 1];
  return text.substr(begin, ends[index] - begin);
}

// Times come from outside, so their differences may overflow; wrapping round undoes itself.
int64_t WrappingAdd(int64_t a, int64_t b) {
  return static_cast<int64_t>(static_cast<uint64_t>(a) + static_cast<uint64_t>(b));
}
int64_t WrappingSubtract(int64_t a, int64_t b) {
  return static_cast<int64_t>(static_cast<uint64_t>(a) - static_cast<uint64_t>(b));
}

}  // namespace

Ino InoOf(Ino directory, const Listed& listed) {
  if (listed.ino != 0) return listed.ino;
  // 63 bits, since some programs keep inode numbers signed.
  return std::max<Ino>(Hash64(BigEndian(listed.birth) + listed.name, directory) >> 1, 2);
}

Result<pb::Inode> Unfold(const pb::Link& link, const pb::Inode& directory, const Listed& listed) {
  pb::ListingExtra extra = PCACHE_TRY(Parse<pb::ListingExtra>(listed.name, listed.extra));
  pb::Inode inode;
  inode.set_ino(InoOf(directory.ino(), listed));
  inode.set_link(link.id());
  *inode.mutable_traits() = extra.has_traits() ? extra.traits() : UsualTraits(link, listed.type);
  inode.set_mtime_ns(listed.mtime_ns);
  inode.set_ctime_ns(listed.ctime_ns);
  pb::Name& name = *inode.add_names();
  name.set_parent(directory.ino());
  name.set_name(listed.name);

  const std::string key = directory.source() + listed.name;
  if (listed.type == S_IFDIR) inode.set_source(key + '/');
  if (listed.type != S_IFREG) return inode;

  pb::Blob object;
  object.set_id(
      (listed.blob ? listed.blob : BlobId::OfObject(link.id(), key, listed.version)).bytes());
  object.set_size(listed.size);
  object.set_link(link.id());
  object.set_key(key);
  object.set_version(listed.version);
  pb::Content& content = *inode.mutable_content() = rpc::WholeObject(object);
  if (!extra.has_content()) return inode;
  content.mutable_extents()->Swap(extra.mutable_content()->mutable_extents());
  content.set_fingerprint_shift(extra.content().fingerprint_shift());
  return inode;
}

void PageWriter::Add(const Listed& listed) {
  columns_.mutable_names()->append(listed.name);
  columns_.add_name_sizes(static_cast<uint32_t>(listed.name.size()));
  columns_.mutable_versions()->append(listed.version);
  columns_.add_version_sizes(static_cast<uint32_t>(listed.version.size()));
  columns_.mutable_extras()->append(listed.extra);
  columns_.add_extra_sizes(static_cast<uint32_t>(listed.extra.size()));
  columns_.mutable_types()->push_back(static_cast<char>(listed.type >> kTypeShift));
  columns_.add_sizes(listed.size);
  columns_.add_mtime_steps(WrappingSubtract(listed.mtime_ns, last_mtime_ns_));
  columns_.add_ctime_offsets(WrappingSubtract(listed.ctime_ns, listed.mtime_ns));
  columns_.add_births(listed.birth);
  columns_.add_inos(listed.ino);
  columns_.add_blobs(listed.blob.high);
  columns_.add_blobs(listed.blob.low);
  last_name_ = listed.name;
  last_mtime_ns_ = listed.mtime_ns;
}

bool PageWriter::full() const {
  return columns_.sizes_size() >= kPageEntries || columns_.extras().size() >= kPageExtraBytes;
}

std::string PageWriter::Finish() {
  // Hexadecimal versions and random ids each compress best with a code table of their own.
  const size_t text_bytes = columns_.names().size() + columns_.name_sizes_size();
  std::string stored = Pack(kPageMagic, columns_, {text_bytes, columns_.versions().size()});
  columns_.Clear();
  last_mtime_ns_ = 0;
  return stored;
}

Result<std::shared_ptr<const Page>> Page::Decode(std::string_view stored) {
  auto page = std::make_shared<Page>();
  pb::ListingPage& columns = page->columns_;
  PCACHE_TRY(Unpack(kPageMagic, stored, columns));
  const int count = page->count();
  const bool consistent = Accumulate(*columns.mutable_name_sizes(), count, columns.names()) &&
                          Accumulate(*columns.mutable_version_sizes(), count, columns.versions()) &&
                          Accumulate(*columns.mutable_extra_sizes(), count, columns.extras()) &&
                          std::ssize(columns.types()) == count &&
                          columns.mtime_steps_size() == count &&
                          columns.ctime_offsets_size() == count && columns.births_size() == count &&
                          columns.inos_size() == count && columns.blobs_size() == 2 * count;
  if (!consistent) return Fail(Code::kCorrupt, "a listing page's columns disagree");
  int64_t mtime_ns = 0;
  for (int64_t& step : *columns.mutable_mtime_steps())
    step = mtime_ns = WrappingAdd(mtime_ns, step);
  return page;
}

std::string_view Page::name(int index) const {
  return Cell(columns_.names(), columns_.name_sizes(), index);
}

Listed Page::At(int index) const {
  return {
      .name = std::string(name(index)),
      .type = static_cast<uint32_t>(static_cast<uint8_t>(columns_.types()[index])) << kTypeShift,
      .size = columns_.sizes(index),
      .version = std::string(Cell(columns_.versions(), columns_.version_sizes(), index)),
      .mtime_ns = columns_.mtime_steps(index),
      .ctime_ns = WrappingAdd(columns_.mtime_steps(index), columns_.ctime_offsets(index)),
      .birth = columns_.births(index),
      .ino = columns_.inos(index),
      .blob = {columns_.blobs(2 * index), columns_.blobs((2 * index) + 1)},
      .extra = std::string(Cell(columns_.extras(), columns_.extra_sizes(), index)),
  };
}

int Page::LowerBound(std::string_view wanted) const {
  int low = 0;
  for (int high = count(); low < high;) {
    const int middle = (low + high) / 2;
    if (name(middle) < wanted) {
      low = middle + 1;
    } else {
      high = middle;
    }
  }
  return low;
}

uint64_t Page::memory_bytes() const {
  constexpr uint64_t kNumbersPerEntry = 96;
  return 1024 + columns_.names().size() + columns_.versions().size() + columns_.extras().size() +
         (kNumbersPerEntry * count());
}

Result<std::shared_ptr<const Page>> PageCache::Open(const store::Record& record) {
  static constexpr Duration kIdleLimit = 1min;
  const Instant now = Now();
  if (const std::scoped_lock lock(mutex_); Kept* kept = pages_.Find(record.key)) {
    kept->used_at = now;
    return kept->page;
  }
  std::shared_ptr<const Page> page = PCACHE_TRY(Page::Decode(record.value));
  const std::scoped_lock lock(mutex_);
  pages_.Sweep(
      [now](const std::string&, const Kept& kept) { return now - kept.used_at > kIdleLimit; });
  return pages_.Put(record.key, {page, now}, page->memory_bytes()).page;
}

}  // namespace pcache::master
