#include "cli/json.h"

#include <nlohmann/json.hpp>

#include "base/text.h"
#include "cli/output.h"

namespace pcache::cli {

Json::Json(nlohmann::ordered_json value)
    : value_(std::make_unique<nlohmann::ordered_json>(std::move(value))) {}
Json::~Json() = default;
Json::Json(Json&&) noexcept = default;
Json& Json::operator=(Json&&) noexcept = default;

Json Json::Object() { return Json(nlohmann::ordered_json::object()); }
Json Json::Array() { return Json(nlohmann::ordered_json::array()); }

Json& Json::Set(std::string_view key, std::string_view text) {
  (*value_)[std::string(key)] = text;
  if (!IsUtf8(text)) (*value_)[std::string(key) + "_hex"] = Hex(text);
  return *this;
}

Json& Json::Set(std::string_view key, const Json& value) {
  (*value_)[std::string(key)] = *value.value_;
  return *this;
}

Json& Json::Set(std::string_view key, double number) {
  (*value_)[std::string(key)] = number;
  return *this;
}

Json& Json::SetBoolean(std::string_view key, bool value) {
  (*value_)[std::string(key)] = value;
  return *this;
}

Json& Json::SetSigned(std::string_view key, int64_t value) {
  (*value_)[std::string(key)] = value;
  return *this;
}

Json& Json::SetUnsigned(std::string_view key, uint64_t value) {
  (*value_)[std::string(key)] = value;
  return *this;
}

void Json::Append(const Json& element) { value_->push_back(*element.value_); }

void Json::Append(std::string_view text) { value_->push_back(text); }

std::string Json::Render() const {
  return value_->dump(-1, ' ', /*ensure_ascii=*/true,
                      nlohmann::ordered_json::error_handler_t::replace);
}

}  // namespace pcache::cli
