#pragma once

#include <atomic>
#include <memory>
#include <mutex>

#include "base/cancel.h"
#include "capi/process.h"

namespace pcache::capi {

// Holds a T that belongs to one process. In a forked child it is empty again, and the parent's T is
// neither used nor destroyed. Thread-safe, whatever other threads were doing at the fork.
template <typename T>
class PerProcess {
 public:
  explicit PerProcess(std::unique_ptr<T> value) : cell_(new Cell{.value = value.release()}) {}

  ~PerProcess() {
    const Cell* cell = cell_.load();
    if (cell->era != Era()) return;
    delete cell->value.load();
    delete cell;
  }

  PerProcess(const PerProcess&) = delete;
  PerProcess& operator=(const PerProcess&) = delete;

  // Null if this process has none.
  [[nodiscard]] T* Find() const {
    const Cell* cell = cell_.load(std::memory_order_acquire);
    return cell->era == Era() ? cell->value.load(std::memory_order_acquire) : nullptr;
  }

  // `make` returns a Result<std::unique_ptr<T>>. If it fails, the next call tries again.
  template <typename Make>
  [[nodiscard]] Result<T*> FindOrMake(const Make& make) {
    if (T* value = Find()) return value;
    Cell& cell = OwnCell();
    std::unique_lock lock(cell.making, std::defer_lock);
    while (!lock.try_lock_for(kCancelPollInterval)) {
      if (Cancelled()) return Fail(Code::kInterrupted, "interrupted");
    }
    if (cell.value == nullptr) cell.value = PCACHE_TRY(make()).release();
    return cell.value.load();
  }

 private:
  struct Cell {
    const uint64_t era = Era();
    std::timed_mutex making;
    std::atomic<T*> value = nullptr;
  };

  Cell& OwnCell() {
    Cell* cell = cell_.load();
    if (cell->era == Era()) return *cell;
    auto fresh = std::make_unique<Cell>();
    return cell_.compare_exchange_strong(cell, fresh.get()) ? *fresh.release() : *cell;
  }

  std::atomic<Cell*> cell_;
};

}  // namespace pcache::capi
