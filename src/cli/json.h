#pragma once

#include <concepts>
#include <cstdint>
#include <memory>
#include <nlohmann/json_fwd.hpp>
#include <string>
#include <string_view>

namespace pcache::cli {

// A JSON value under construction. It keeps the library's header, which is slow to compile, in one
// file.
class Json {
 public:
  [[nodiscard]] static Json Object();
  [[nodiscard]] static Json Array();
  ~Json();
  Json(Json&&) noexcept;
  Json& operator=(Json&&) noexcept;

  // Bytes that are not UTF-8 become U+FFFD, and the member KEY_hex then has the exact bytes.
  Json& Set(std::string_view key, std::string_view text);
  Json& Set(std::string_view key, const Json& value);
  Json& Set(std::string_view key, double number);
  template <std::integral Integer>
  Json& Set(std::string_view key, Integer value) {
    if constexpr (std::same_as<Integer, bool>) {
      return SetBoolean(key, value);
    } else if constexpr (std::signed_integral<Integer>) {
      return SetSigned(key, value);
    } else {
      return SetUnsigned(key, value);
    }
  }

  void Append(const Json& element);
  void Append(std::string_view text);

  // One line of ASCII.
  [[nodiscard]] std::string Render() const;

 private:
  explicit Json(nlohmann::ordered_json value);
  Json& SetBoolean(std::string_view key, bool value);
  Json& SetSigned(std::string_view key, int64_t value);
  Json& SetUnsigned(std::string_view key, uint64_t value);

  std::unique_ptr<nlohmann::ordered_json> value_;
};

}  // namespace pcache::cli
