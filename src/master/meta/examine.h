#pragma once

#include <functional>
#include <string>
#include <vector>

#include "base/result.h"
#include "master/tree.h"

namespace pcache::master {

struct Fault {
  std::string detail;
  // Puts it right in the transaction that found it. Null if only a person can.
  std::function<Status()> repair;
  uint64_t leaked_bytes = 0;
};

// What is wrong with one record, given the others.
[[nodiscard]] Result<std::vector<Fault>> Examine(Tree& tree, const store::Record& record);

}  // namespace pcache::master
