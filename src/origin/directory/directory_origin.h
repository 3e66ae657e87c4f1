#pragma once

#include <memory>
#include <string>

#include "origin/origin.h"

namespace pcache::origin::directory {

// An origin over the tree at the absolute path `root`, which other programs may be using too.
[[nodiscard]] std::shared_ptr<Origin> OpenDirectoryOrigin(std::string root);

}  // namespace pcache::origin::directory
