#include "jobs/datasets/fold/pack.h"

#include "tar/header.h"

namespace pcache::jobs::fold {
namespace {

// Its members are listed in memory. A pack of the default size never has more.
constexpr int kFullPackMembers = 1 << 16;

// A path up to the first dot of its last name.
std::string_view SampleOf(std::string_view path) {
  return path.substr(0, path.find('.', path.rfind('/') + 1));
}

}  // namespace

bool Pack::EndsBefore(std::string_view path) const {
  if (note_.members().empty()) return false;
  const int times = SampleOf(path) == SampleOf(note_.members().rbegin()->path()) ? 2 : 1;
  return file_.size() >= times * target_bytes_ || note_.members_size() >= times * kFullPackMembers;
}

Status Pack::Add(const Item& file, pb::FoldPlace place, std::string_view bytes) {
  file_.Append(tar::HeaderOf(file.path, file.traits(), bytes.size()));
  place.set_offset(file_.size());
  file_.Append(bytes);
  file_.Append(std::string(tar::PaddingAfter(bytes.size()), '\0'));
  pb::FoldNote::Member& member = *note_.add_members();
  member.set_path(file.path);
  *member.mutable_place() = std::move(place);
  return file_.status();
}

origin::Upload Pack::Finish() {
  file_.Append(std::string(tar::kEndBytes, '\0'));
  return {.size = file_.size(),
          .read = [this](uint64_t offset, ByteBuffer out) { return file_.Read(offset, out); }};
}

}  // namespace pcache::jobs::fold
