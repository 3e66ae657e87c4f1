#pragma once

#include "master/tree.h"

namespace pcache::master {

// The part of one link that a key may use, and where nodes lie against it in one transaction.
// Paths start at the link's root, "/".
class Reach {
 public:
  enum class Place : uint8_t {
    kOutside,
    kAbove,  // A directory on the way to it, which shows only that way.
    kInside,
  };

  Reach(Tree& tree, std::string_view path) : tree_(tree), path_(path) {}

  // A node that is gone is outside, so that a guess at one tells nothing.
  [[nodiscard]] Result<Place> PlaceOf(const pb::NodeRef& ref);
  [[nodiscard]] Result<Place> PlaceOf(Ino directory, std::string_view name);

  // For a directory above it: the name that leads on.
  [[nodiscard]] Result<std::string> NextName(Ino directory);
  // The node at the path itself.
  [[nodiscard]] Result<pb::NodeRef> Top();

 private:
  [[nodiscard]] Place PlaceOfPath(std::string_view path) const;

  Tree& tree_;
  std::string_view path_;
};

}  // namespace pcache::master
