#include "fuzz/mutation.h"

#include <cstring>
#include <optional>

namespace pcache::fuzz {
namespace {

enum WireType : uint8_t { kVarint = 0, kFixed64 = 1, kDelimited = 2, kFixed32 = 5 };

struct Field {
  uint64_t tag = 0;
  std::string body;  // Without its length.

  [[nodiscard]] uint64_t type() const { return tag & 7; }
};

std::string Varint(uint64_t value) {
  std::string bytes;
  for (; value >= 0x80; value >>= 7) bytes += static_cast<char>(value | 0x80);
  return bytes + static_cast<char>(value);
}

std::optional<uint64_t> TakeVarint(std::string_view& bytes) {
  uint64_t value = 0;
  for (int shift = 0; shift < 64 && !bytes.empty(); shift += 7) {
    const auto byte = static_cast<uint8_t>(bytes.front());
    bytes.remove_prefix(1);
    value |= uint64_t{byte & 0x7fU} << shift;
    if (byte < 0x80) return value;
  }
  return std::nullopt;
}

// Empty unless the bytes are a message.
std::vector<Field> FieldsOf(std::string_view bytes) {
  std::vector<Field> fields;
  while (!bytes.empty()) {
    Field field{.tag = TakeVarint(bytes).value_or(0)};
    std::optional<uint64_t> size;
    if (std::string_view rest = bytes; field.type() == kVarint && TakeVarint(rest)) {
      size = bytes.size() - rest.size();
    }
    if (field.type() == kFixed64) size = 8;
    if (field.type() == kFixed32) size = 4;
    if (field.type() == kDelimited) size = TakeVarint(bytes);
    if (field.tag < 8 || !size || *size > bytes.size()) return {};
    field.body = bytes.substr(0, *size);
    bytes.remove_prefix(*size);
    fields.push_back(std::move(field));
  }
  return fields;
}

std::string MessageOf(const std::vector<Field>& fields) {
  std::string bytes;
  for (const Field& field : fields) {
    bytes += Varint(field.tag);
    if (field.type() == kDelimited) bytes += Varint(field.body.size());
    bytes += field.body;
  }
  return bytes;
}

// Small, or beside a power of two, or the negative of such a number.
uint64_t AwkwardNumber(std::mt19937_64& random) {
  const int power = random() % 4 == 0 ? 63 : static_cast<int>(random() % 64);
  const uint64_t base = random() % 3 == 0 ? random() % 8 : uint64_t{1} << power;
  const uint64_t number = base + (random() % 3) - 1;
  return random() % 8 == 0 ? -number : number;
}

// Keeps the length.
void Scribble(std::string& bytes, std::mt19937_64& random) {
  if (bytes.empty()) return;
  const size_t at = random() % bytes.size();
  if (random() % 2 == 0) {
    bytes[at] ^= static_cast<char>(1 << random() % 8);
    return;
  }
  const size_t width = size_t{1} << random() % 4;
  const size_t start = at - (at % width);
  const uint64_t number = AwkwardNumber(random);
  std::memcpy(&bytes[start], &number, std::min(width, bytes.size() - start));
}

std::string MutateBytes(std::string bytes, std::mt19937_64& random) {
  const size_t at = random() % (bytes.size() + 1);
  switch (random() % 8) {
    case 0:
      return bytes.substr(0, at);
    case 1:
      return bytes.erase(at, 1 + (random() % 16));
    case 2: {
      const size_t from = random() % (bytes.size() + 1);
      return bytes.insert(at, bytes.substr(from, random() % 64));
    }
    case 3:
      return bytes.insert(at, Varint(AwkwardNumber(random)));
    default:
      Scribble(bytes, random);
      return bytes;
  }
}

}  // namespace

std::string Mutate(std::string bytes, std::mt19937_64& random) {
  std::vector<Field> fields = FieldsOf(bytes);
  if (fields.empty() || random() % 16 == 0) return MutateBytes(std::move(bytes), random);
  const auto any = [&] { return fields.begin() + static_cast<int>(random() % fields.size()); };
  const auto field = any();
  switch (random() % 10) {
    case 0:
      fields.erase(field);
      break;
    case 1:
      fields.insert(any(), Field(*field));
      break;
    case 2:
      std::iter_swap(field, any());
      break;
    case 3:
      fields.push_back({(1 + (random() % 20)) << 3 | kVarint, Varint(AwkwardNumber(random))});
      break;
    default:
      if (field->type() == kDelimited) {
        field->body = Mutate(field->body, random);
      } else if (field->type() == kVarint) {
        field->body = Varint(AwkwardNumber(random));
      } else {
        Scribble(field->body, random);
      }
  }
  return MessageOf(fields);
}

std::string JoinParts(const std::vector<std::string>& parts) {
  std::string bytes;
  for (const std::string& part : parts) bytes += MessageOf({{1 << 3 | kDelimited, part}});
  return bytes;
}

std::vector<std::string> SplitParts(std::string_view bytes) {
  std::vector<std::string> parts;
  for (Field& field : FieldsOf(bytes)) parts.push_back(std::move(field.body));
  return parts;
}

}  // namespace pcache::fuzz
