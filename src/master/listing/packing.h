#pragma once

#include <initializer_list>
#include <string>
#include <string_view>

#include "rpc/channel.h"

namespace pcache::master {

// `magic`, whose last byte is the format's version, then the message as one checksummed zstd frame.
// Each of `sections` is the length of a leading part that is compressed on its own terms.
[[nodiscard]] std::string Pack(std::string_view magic, const rpc::Message& message,
                               std::initializer_list<size_t> sections = {});

// Fails with kUnsupported for another version of the format, and kCorrupt for anything else.
[[nodiscard]] Status Unpack(std::string_view magic, std::string_view packed, rpc::Message& message);

}  // namespace pcache::master
