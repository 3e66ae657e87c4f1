#pragma once

#include <memory>

#include "base/bytes.h"
#include "base/result.h"

namespace pcache::client {

// Bytes in memory: a shared mapping of a file, or a copy. Thread-safe.
//
// A page of a file that cannot be read, because the disk has failed or the file was cut short,
// would end the process with SIGBUS. Here it reads as zeros instead, so check what you read.
// A SIGBUS anywhere else goes to the handler that was there before.
class Mapping {
 public:
  // Needs no descriptor afterwards. Fails with kNoSpace if the process has too many.
  [[nodiscard]] static Result<std::unique_ptr<Mapping>> OfFile(int fd, uint64_t size);
  // Zeros, for the caller to fill through room().
  [[nodiscard]] static Result<std::unique_ptr<Mapping>> Blank(uint64_t size);
  ~Mapping();
  Mapping(const Mapping&) = delete;
  Mapping& operator=(const Mapping&) = delete;

  [[nodiscard]] ByteView bytes() const { return bytes_; }
  [[nodiscard]] ByteBuffer room() const { return bytes_; }
  // Whether zeros have taken the place of some page.
  [[nodiscard]] bool has_lost_pages() const;

  // Moves the pages of `copy`, which has the same size, to this address. Others may be reading.
  [[nodiscard]] Status ReplaceWith(std::unique_ptr<Mapping> copy);

  struct Watch;

 private:
  Mapping() = default;

  ByteBuffer bytes_;
  Watch* watch_ = nullptr;  // Only a file's has one.
};

}  // namespace pcache::client
