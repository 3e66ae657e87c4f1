#pragma once

#include <array>
#include <atomic>
#include <cstdint>
#include <map>
#include <memory>
#include <mutex>
#include <string_view>
#include <utility>
#include <vector>

#include "base/bytes.h"
#include "base/result.h"
#include "base/unique_fd.h"

namespace pcache {

// Memory that outlives a mount's daemon, for the next one to carry on from: notes, each of which is
// replaced whole or not at all, and rooms whose layout is their user's. Its descriptor is kept by
// the supervisor. One process at a time may have it open. Thread-safe.
//
// docs/formats/estate.md has the bytes.
class Estate {
  struct Cell;

 public:
  static constexpr uint32_t kVersion = 1;
  static constexpr size_t kMaxNoteBytes = kMiB - 64;
  static constexpr size_t kRoomBytes = 2 * kMiB;
  static constexpr size_t kRooms = 1024;

  // The messages of proto/estate.proto. The numbers are permanent.
  enum class Kind : uint8_t {
    kLease = 1,
    kWriter = 2,
    kChange = 3,
    kLock = 4,
    kConnection = 5,
    kNode = 6,
    kFile = 7,
    kDirectory = 8,
    kLockOwner = 9,
    kRefusal = 10,
  };

  // Erased when destroyed. While the estate is resuming that is put off, so that a daemon which
  // fails to start leaves it as it was. Without an estate it does nothing. For one thread at a
  // time.
  class Note {
   public:
    Note() = default;
    Note(Estate* estate, Kind kind) : estate_(estate), kind_(kind) {}
    Note(Note&& other) noexcept { *this = std::move(other); }
    Note& operator=(Note&& other) noexcept;
    ~Note() { Erase(); }

    explicit operator bool() const { return estate_ != nullptr; }

    template <typename Message>
    void Write(const Message& message) {
      if (estate_ == nullptr) return;
      const size_t size = message.ByteSizeLong();
      Cell* cell = estate_->Allocate(size);
      message.SerializeWithCachedSizesToArray(BytesOf(cell));
      Publish(cell, size);
    }
    void Erase();

   private:
    friend class Estate;

    void Publish(Cell* cell, size_t size);

    Estate* estate_ = nullptr;
    Kind kind_ = Kind::kLease;  // Of no meaning without an estate.
    Cell* cell_ = nullptr;
  };

  template <typename Message>
  struct Inherited {
    Note note;
    Message message;
  };

  [[nodiscard]] static Result<UniqueFd> Create();
  // `fd` must outlive the result, and that its notes.
  [[nodiscard]] static Result<std::unique_ptr<Estate>> Open(int fd);
  ~Estate();
  Estate(const Estate&) = delete;
  Estate& operator=(const Estate&) = delete;

  // How many processes had it before this one.
  [[nodiscard]] uint32_t generation() const { return generation_; }
  // True of any but the first, until Settle.
  [[nodiscard]] bool resuming() const { return resuming_; }
  // Erases the inherited notes that nobody has kept.
  void Settle();

  // The earlier processes' notes of one kind, oldest first. Each is given out once.
  template <typename Message>
  [[nodiscard]] std::vector<Inherited<Message>> Inherit(Kind kind) {
    std::vector<Inherited<Message>> all;
    for (Note& note : TakeNotes(kind)) {
      const std::string_view bytes = ContentsOf(note.cell_);
      Message message;
      if (!message.ParseFromArray(bytes.data(), static_cast<int>(bytes.size()))) continue;
      all.push_back({std::move(note), std::move(message)});
    }
    return all;
  }

  // Zeros at first. Only the pages that are touched take memory.
  [[nodiscard]] ByteBuffer Room(size_t index);
  // Every room that has been used is below this.
  [[nodiscard]] size_t rooms_used() const;

 private:
  struct Header;
  static constexpr size_t kSizeClasses = 14;

  Estate(int fd, Header* header) : fd_(fd), header_(header) {}

  static uint8_t* BytesOf(Cell* cell);
  static std::string_view ContentsOf(Cell* cell);
  std::vector<Note> TakeNotes(Kind kind);
  void FindNotes();
  Cell* Allocate(size_t size);
  void Free(Cell* cell);
  void Abandon(Cell* cell);
  std::byte* Map(uint64_t offset, size_t bytes);  // Needs mutex_.

  const int fd_;
  Header* const header_;
  uint32_t generation_ = 0;
  std::atomic<bool> resuming_ = false;
  std::atomic<uint64_t> last_stamp_ = 0;

  mutable std::mutex mutex_;                 // Guards everything below, and the header.
  std::map<uint64_t, ByteBuffer> mappings_;  // By offset.
  std::array<std::vector<Cell*>, kSizeClasses> free_;
  std::array<size_t, kSizeClasses> open_chunks_{};  // The number of each class's newest, plus 1.
  std::map<Kind, std::vector<Cell*>> inherited_;
  std::vector<Cell*> abandoned_;
};

}  // namespace pcache
