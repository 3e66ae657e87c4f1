#pragma once

#include "base/result.h"
#include "dataset/layout/layout.h"
#include "dataset/manifest.h"

namespace pcache::dataset::layout {

// Reads every entry, and fails with kCorrupt unless they make one tree, in order, of which `header`
// tells the truth. Checksums cannot show that: whoever made the entries made those too.
[[nodiscard]] Status CheckTree(const Manifest& manifest, const Header& header);

}  // namespace pcache::dataset::layout
