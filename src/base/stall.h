#pragma once

#include <functional>
#include <mutex>

// A call into a hung disk cannot be cancelled. These let another thread learn that it is stuck, so
// that whoever waits for it can go elsewhere.
namespace pcache {

// Watches the thread that is inside its Scope. Thread-safe.
class StallWatch {
 public:
  class Scope {
   public:
    explicit Scope(StallWatch& watch);
    ~Scope();
    Scope(const Scope&) = delete;
    Scope& operator=(const Scope&) = delete;
  };

  [[nodiscard]] bool stalled() const;

 private:
  friend class MayStall;

  mutable std::mutex mutex_;
  const std::function<bool()>* stuck_ = nullptr;  // Guarded by mutex_.
};

// While one lives, this thread is stalled whenever `stuck` says so. Another thread calls that, and
// must not be blocked by it. They do not nest.
class MayStall {
 public:
  explicit MayStall(std::function<bool()> stuck);
  ~MayStall();
  MayStall(const MayStall&) = delete;
  MayStall& operator=(const MayStall&) = delete;

 private:
  static void Publish(const std::function<bool()>* stuck);

  const std::function<bool()> stuck_;
};

}  // namespace pcache
