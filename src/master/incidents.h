#pragma once

#include <string>

#include "master/tree.h"

namespace pcache::master {

// Records something that the user must be told, once for each kind and path. `status` shows it.
[[nodiscard]] Status Report(Tree& tree, pb::Incident::Kind kind, const std::string& path,
                            const std::string& detail);
// It turned out not to be so.
void Retract(Tree& tree, pb::Incident::Kind kind, const std::string& path);

}  // namespace pcache::master
