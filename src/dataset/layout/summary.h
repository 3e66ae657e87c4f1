#pragma once

#include <memory>
#include <string_view>

#include "dataset/layout/layout.h"

namespace pcache::dataset::layout {

// Works out what a header says about a tree, from its entries in the manifest's order.
class Summary {
 public:
  Summary();
  ~Summary();

  void AddDirectory(std::string_view path, const Traits& traits);
  void AddFile(std::string_view name, const Traits& traits, uint64_t size, uint64_t hash);
  void AddSymlink(std::string_view name, std::string_view target);

  // Its flags, its digest, and every count but that of objects.
  [[nodiscard]] Header ToHeader() const;
  [[nodiscard]] const Header& counts() const { return counts_; }

 private:
  struct Hasher;

  void HashText(std::string_view text);

  std::unique_ptr<Hasher> hasher_;
  Header counts_ = {.flags = kPublicFlag};
};

}  // namespace pcache::dataset::layout
