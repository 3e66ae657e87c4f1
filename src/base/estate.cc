#include "base/estate.h"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <bit>
#include <cerrno>

namespace pcache {
namespace {

constexpr std::array<char, 8> kEstateMagic = {'P', 'C', 'E', 'S', 'T', 'A', 'T', 'E'};
constexpr size_t kEstateHeaderBytes = 64 * kKiB;
constexpr size_t kSmallestCellBytes = 128;
constexpr size_t kCellChunkBytes = kMiB;
constexpr size_t kMaxCellChunks = 6144;
constexpr uint64_t kFirstChunkOffset = kEstateHeaderBytes + (Estate::kRooms * Estate::kRoomBytes);
constexpr uint64_t kEstateBytes = kFirstChunkOffset + (kMaxCellChunks * kCellChunkBytes);

constexpr size_t CellBytesOf(size_t size_class) { return kSmallestCellBytes << size_class; }
constexpr uint64_t OffsetOfChunk(size_t chunk) {
  return kFirstChunkOffset + (chunk * kCellChunkBytes);
}

void* MapShared(int fd, uint64_t offset, size_t bytes) {
  return mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_SHARED, fd, static_cast<off_t>(offset));
}

}  // namespace

// A process can die between any two stores, so each atomic is written after what it makes valid.
struct Estate::Header {
  struct Chunk {
    uint32_t size_class;
    std::atomic<uint32_t> cells;  // That have ever been used.
  };
  std::array<char, 8> magic;
  uint32_t version;
  uint32_t opens;
  uint32_t rooms;
  std::atomic<uint32_t> chunk_count;
  std::array<Chunk, kMaxCellChunks> chunks;
};

struct Estate::Cell {
  std::atomic<uint32_t> size_plus_one;  // 0 while it is free.
  Kind kind;
  uint8_t size_class;
  uint64_t born;   // The stamp of the note's first version, which names it.
  uint64_t stamp;  // Of this version.
};

Estate::Note& Estate::Note::operator=(Note&& other) noexcept {
  if (this == &other) return *this;
  Erase();
  estate_ = other.estate_;
  kind_ = other.kind_;
  cell_ = std::exchange(other.cell_, nullptr);
  return *this;
}

void Estate::Note::Erase() {
  if (cell_ != nullptr) estate_->Abandon(std::exchange(cell_, nullptr));
}

void Estate::Note::Publish(Cell* cell, size_t size) {
  cell->kind = kind_;
  cell->stamp = ++estate_->last_stamp_;
  cell->born = cell_ != nullptr ? cell_->born : cell->stamp;
  cell->size_plus_one.store(size + 1, std::memory_order_release);
  if (Cell* old = std::exchange(cell_, cell)) estate_->Free(old);
}

Result<UniqueFd> Estate::Create() {
  UniqueFd fd(memfd_create("pcache-estate", MFD_CLOEXEC));
  if (!fd) return FailErrno(errno, "make the mount's shared memory");
  if (ftruncate(fd.get(), kEstateBytes) != 0) {
    return Fail(Code::kIo,
                "the mount's shared memory is a sparse file of {} GiB; raise 'ulimit -f'",
                RoundUp(kEstateBytes, kGiB) / kGiB);
  }
  return fd;
}

Result<std::unique_ptr<Estate>> Estate::Open(int fd) {
  static_assert(sizeof(Header) <= kEstateHeaderBytes && sizeof(Cell) == 24);
  void* const mapped = MapShared(fd, 0, kEstateHeaderBytes);
  if (mapped == MAP_FAILED) return FailErrno(errno, "map the mount's shared memory");
  std::unique_ptr<Estate> estate(new Estate(fd, static_cast<Header*>(mapped)));
  Header& header = *estate->header_;
  if (header.opens == 0) {
    header.magic = kEstateMagic;
    header.version = kVersion;
  }
  if (header.magic != kEstateMagic || header.version > kVersion) {
    return Fail(Code::kUnsupported, "the mount was made by a later version of PCache");
  }
  estate->generation_ = header.opens++;
  estate->resuming_ = estate->generation_ > 0;
  estate->FindNotes();
  return estate;
}

Estate::~Estate() {
  for (const auto& [offset, mapping] : mappings_) munmap(mapping.data(), mapping.size());
  munmap(header_, kEstateHeaderBytes);
}

void Estate::FindNotes() {
  std::vector<Cell*> cells;
  for (size_t number = 0; number < header_->chunk_count; ++number) {
    const Header::Chunk& chunk = header_->chunks.at(number);
    std::byte* const memory = Map(OffsetOfChunk(number), kCellChunkBytes);
    open_chunks_.at(chunk.size_class) = number + 1;
    for (size_t i = 0; i < chunk.cells; ++i) {
      auto* cell = reinterpret_cast<Cell*>(memory + (i * CellBytesOf(chunk.size_class)));
      (cell->size_plus_one != 0 ? cells : free_.at(chunk.size_class)).push_back(cell);
    }
  }
  std::ranges::sort(cells, {}, [](const Cell* cell) { return std::pair(cell->born, cell->stamp); });
  for (size_t i = 0; i < cells.size(); ++i) {
    last_stamp_ = std::max(last_stamp_.load(), cells[i]->stamp);
    if (i + 1 < cells.size() && cells[i + 1]->born == cells[i]->born) {
      Free(cells[i]);  // Its process died while replacing it.
    } else {
      inherited_[cells[i]->kind].push_back(cells[i]);
    }
  }
}

std::vector<Estate::Note> Estate::TakeNotes(Kind kind) {
  const std::scoped_lock lock(mutex_);
  std::vector<Note> notes;
  for (Cell* cell : std::exchange(inherited_[kind], {}))
    notes.emplace_back(this, kind).cell_ = cell;
  return notes;
}

void Estate::Settle() {
  std::unique_lock lock(mutex_);
  resuming_ = false;
  std::vector<Cell*> unwanted = std::exchange(abandoned_, {});
  for (const auto& [kind, cells] : std::exchange(inherited_, {})) {
    unwanted.insert(unwanted.end(), cells.begin(), cells.end());
  }
  lock.unlock();
  // Oldest first, so that a note which gives later ones their meaning goes before any of them.
  std::ranges::sort(unwanted, {}, &Cell::born);
  for (Cell* cell : unwanted) Free(cell);
}

uint8_t* Estate::BytesOf(Cell* cell) { return reinterpret_cast<uint8_t*>(cell + 1); }

std::string_view Estate::ContentsOf(Cell* cell) {
  return {reinterpret_cast<const char*>(cell + 1), cell->size_plus_one - size_t{1}};
}

Estate::Cell* Estate::Allocate(size_t size) {
  PCACHE_CHECK(size <= kMaxNoteBytes);
  const size_t size_class = std::bit_width((sizeof(Cell) + size - 1) / kSmallestCellBytes);
  const std::scoped_lock lock(mutex_);
  Cell* cell = nullptr;
  if (std::vector<Cell*>& spare = free_.at(size_class); !spare.empty()) {
    cell = spare.back();
    spare.pop_back();
  } else {
    size_t& newest = open_chunks_.at(size_class);
    if (newest == 0 ||
        header_->chunks.at(newest - 1).cells == kCellChunkBytes / CellBytesOf(size_class)) {
      header_->chunks.at(header_->chunk_count).size_class = size_class;
      newest = ++header_->chunk_count;
    }
    const size_t place = header_->chunks.at(newest - 1).cells++ * CellBytesOf(size_class);
    cell = reinterpret_cast<Cell*>(Map(OffsetOfChunk(newest - 1), kCellChunkBytes) + place);
  }
  cell->size_class = size_class;
  return cell;
}

void Estate::Free(Cell* cell) {
  cell->size_plus_one.store(0, std::memory_order_release);
  const std::scoped_lock lock(mutex_);
  free_.at(cell->size_class).push_back(cell);
}

void Estate::Abandon(Cell* cell) {
  if (resuming_) {
    const std::scoped_lock lock(mutex_);
    if (resuming_) return abandoned_.push_back(cell);
  }
  Free(cell);
}

ByteBuffer Estate::Room(size_t index) {
  PCACHE_CHECK(index < kRooms);
  const std::scoped_lock lock(mutex_);
  header_->rooms = std::max<uint32_t>(header_->rooms, index + 1);
  return {Map(kEstateHeaderBytes + (index * kRoomBytes), kRoomBytes), kRoomBytes};
}

size_t Estate::rooms_used() const {
  const std::scoped_lock lock(mutex_);
  return header_->rooms;
}

std::byte* Estate::Map(uint64_t offset, size_t bytes) {
  ByteBuffer& mapping = mappings_[offset];
  if (mapping.empty()) {
    void* const mapped = MapShared(fd_, offset, bytes);
    PCACHE_CHECK(mapped != MAP_FAILED);
    mapping = {static_cast<std::byte*>(mapped), bytes};
  }
  return mapping.data();
}

}  // namespace pcache
