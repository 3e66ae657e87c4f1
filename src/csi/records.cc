#include "csi/records.h"

#include <unistd.h>

#include "base/hash.h"
#include "base/local_files.h"
#include "base/text.h"

namespace pcache::csi {
namespace {

constexpr uint32_t kRecordFormat = 1;

Result<spec::Publication> ReadRecord(const std::string& file) {
  spec::Publication record;
  if (record.ParseFromString(PCACHE_TRY(ReadWholeFile(file, kMiB))) &&
      record.format() == kRecordFormat)
    return record;
  return Fail(Code::kUnsupported, "{} is damaged, or of a later version of PCache", file);
}

}  // namespace

std::string Records::FileOf(const std::string& name) const {
  return fmt::format("{}/{:016x}", directory_, Hash64(name));
}

Status Records::Put(const std::string& name, spec::Publication record) const {
  std::error_code ignored;  // Writing the file says why.
  std::filesystem::create_directories(directory_, ignored);
  record.set_format(kRecordFormat);
  return ReplaceFile(FileOf(name), record.SerializeAsString());
}

Result<spec::Publication> Records::Get(const std::string& name) const {
  return ReadRecord(FileOf(name));
}

std::vector<spec::Publication> Records::All() const {
  std::vector<spec::Publication> all;
  std::error_code none;
  for (const auto& file : std::filesystem::directory_iterator(directory_, none)) {
    if (auto record = ReadRecord(file.path()); record && !file.path().has_extension())
      all.push_back(*std::move(record));
  }
  return all;
}

void Records::Erase(const std::string& name) const { unlink(FileOf(name).c_str()); }

}  // namespace pcache::csi
