#pragma once

#include <functional>
#include <memory>
#include <string>
#include <string_view>

#include "origin/origin.h"

// A dataset may keep its objects at a URL other than its link's. Their keys then have that URL in
// them, so that whatever has the link's origin can reach them.
namespace pcache::origin {

// The prefix of every dataset's keys: in the origin itself if `url` is empty, else at that URL.
[[nodiscard]] std::string DatasetsPrefix(std::string_view url);

using Opener = std::function<Result<std::shared_ptr<Origin>>(std::string_view url)>;

// `home`, and also the keys under DatasetsPrefix(url) for any URL. Nothing else at a URL can be
// named. Its checks, health and limits are those of `home`.
[[nodiscard]] std::shared_ptr<Origin> WithElsewhere(std::shared_ptr<Origin> home, Opener open);

}  // namespace pcache::origin
