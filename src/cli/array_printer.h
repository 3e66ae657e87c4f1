#pragma once

#include <string>

#include "cli/json.h"
#include "cli/output.h"

namespace pcache::cli {

// Prints a JSON array an element at a time, since there may be millions.
class ArrayPrinter {
 public:
  void Add(const Json& element) {
    PrintLine(held_.empty() ? "[" : held_ + ",");
    held_ = element.Render();
  }
  void Close() const { PrintLine(held_.empty() ? "[]" : held_ + "]"); }

 private:
  std::string held_;
};

}  // namespace pcache::cli
