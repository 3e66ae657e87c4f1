#pragma once

#include <bit>
#include <string_view>
#include <type_traits>

// Stores structs that have no padding as their bytes.
namespace pcache::worker {

static_assert(std::endian::native == std::endian::little, "the cache's format is little-endian");

template <typename T>
concept Plain = std::has_unique_object_representations_v<T>;

template <Plain T>
std::string_view BytesOf(const T& value) {
  return {reinterpret_cast<const char*>(&value), sizeof(T)};
}

// Takes a T from the front of `bytes`. Returns false, and takes nothing, if they are too few.
template <Plain T>
[[nodiscard]] bool Take(std::string_view& bytes, T& value) {
  if (bytes.size() < sizeof(T)) return false;
  bytes.copy(reinterpret_cast<char*>(&value), sizeof(T));
  bytes.remove_prefix(sizeof(T));
  return true;
}

}  // namespace pcache::worker
