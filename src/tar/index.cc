#include "tar/index.h"

#include <archive.h>
#include <archive_entry.h>
#include <sys/stat.h>

#include <algorithm>
#include <array>
#include <clocale>
#include <limits>
#include <memory>
#include <optional>

#include "base/limits.h"
#include "base/text.h"
#include "dataset/pieces.h"
#include "tar/header.h"

namespace pcache::tar {
namespace {

using namespace std::string_view_literals;

constexpr uint32_t kNobody = 65534;

// The archive's bytes on their way to libarchive, and what libarchive does not tell about them.
class Source {
 public:
  explicit Source(const ReadNext& read) : read_(read) {}

  // Empty at the end, and after an error.
  ByteView Next() {
    if (ended_) return {};
    const Result<ByteView> next = read_();
    if (!next) status_ = std::unexpected(next.error());
    const ByteView chunk = next.value_or(ByteView());
    ended_ = chunk.empty();
    const std::string_view text = AsText(chunk);
    start_ += text.substr(0, 8 - start_.size());
    if (const size_t last = text.find_last_not_of('\0'); last != std::string_view::npos) {
      zeros_from_ = size_ + last + 1;
    }
    size_ += text.size();
    return chunk;
  }

  [[nodiscard]] const Status& status() const { return status_; }
  [[nodiscard]] bool ended() const { return ended_; }
  [[nodiscard]] std::string_view start() const { return start_; }
  [[nodiscard]] uint64_t size() const { return size_; }
  [[nodiscard]] uint64_t zeros_from() const { return zeros_from_; }

 private:
  const ReadNext& read_;
  Status status_;
  std::string start_;
  uint64_t size_ = 0;
  uint64_t zeros_from_ = 0;
  bool ended_ = false;
};

std::unexpected<Error> ExplainStart(std::string_view start) {
  struct Compression {
    std::string_view magic;
    std::string_view name;
  };
  static constexpr std::array<Compression, 7> kCompressions = {{{"\x1f\x8b", "gzip"},
                                                                {"\x28\xb5\x2f\xfd", "zstd"},
                                                                {"\xfd\x37zXZ\0"sv, "xz"},
                                                                {"BZh", "bzip2"},
                                                                {"\x04\x22\x4d\x18", "lz4"},
                                                                {"LZIP", "lzip"},
                                                                {"\x1f\x9d", "compress"}}};
  for (const Compression& compression : kCompressions) {
    if (!start.starts_with(compression.magic)) continue;
    return Fail(Code::kUnsupported,
                "it is compressed with {}, so its members cannot be read from their offsets and it "
                "cannot be indexed in place: decompress it first",
                compression.name);
  }
  return Fail(Code::kInvalid, "it is {}not a tar archive", start.empty() ? "empty, and so " : "");
}

Result<std::string> CleanPath(std::string_view path) {
  if (path.starts_with('/')) return Fail(Code::kInvalid, "'{}' is an absolute path", path);
  std::string clean;
  for (const std::string_view name : Split(path, '/')) {
    if (name == ".") continue;
    if (name == "..") return Fail(Code::kInvalid, "'{}' has '..' in its path", path);
    if (name.size() > kMaxNameBytes) {
      return Fail(Code::kInvalid, "'{}' has a name of more than {} bytes",
                  path.substr(0, dataset::kMaxTextBytes), kMaxNameBytes);
    }
    clean.append(clean.empty() ? "" : "/").append(name);
  }
  if (clean.size() <= dataset::kMaxTextBytes) return clean;
  return Fail(Code::kInvalid, "'{}...' is a path of more than {} bytes", path.substr(0, 200),
              dataset::kMaxTextBytes);
}

std::string_view OrEmpty(const char* text) { return text != nullptr ? text : ""; }

uint32_t OwnerOf(int64_t id) {
  return id < 0 || id >= std::numeric_limits<uint32_t>::max() ? kNobody : static_cast<uint32_t>(id);
}

std::string_view DescribeType(mode_t type) {
  if (type == S_IFCHR || type == S_IFBLK) return "a device";
  // libarchive gives no type to the rest of a file that began in another volume.
  return type == S_IFIFO ? "a pipe" : "not a whole file";
}

// All but where a regular file's bytes are.
Result<Member> Describe(archive_entry* entry) {
  Member member{.path = PCACHE_TRY(CleanPath(OrEmpty(archive_entry_pathname(entry))))};
  mode_t type = archive_entry_filetype(entry);
  mode_t permissions = archive_entry_perm(entry) & 07777;
  if (const char* target = archive_entry_hardlink(entry)) {
    auto clean = CleanPath(target);
    if (!clean) return Wrap(std::move(clean).error(), fmt::format("hard link '{}'", member.path));
    if (archive_entry_size(entry) != 0) {
      return Fail(Code::kUnsupported, "'{}' is a hard link with bytes of its own", member.path);
    }
    member.type = Member::Type::kHardLink;
    member.link_target = *std::move(clean);
    type = S_IFREG;
  } else if (type == S_IFDIR) {
    member.type = Member::Type::kDirectory;
  } else if (type == S_IFLNK) {
    member.type = Member::Type::kSymlink;
    member.link_target = OrEmpty(archive_entry_symlink(entry));
    permissions = 0777;
    if (member.link_target.empty() || member.link_target.size() > kMaxSymlinkBytes) {
      return Fail(Code::kInvalid, "'{}' has a target that no link can have", member.path);
    }
  } else if (type != S_IFREG) {
    return Fail(Code::kUnsupported, "'{}' is {}, which a dataset cannot hold", member.path,
                DescribeType(type));
  }
  if (member.path.empty() && member.type != Member::Type::kDirectory) {
    return Fail(Code::kInvalid, "a member has no name");
  }
  member.traits = {.mode = type | permissions,
                   .uid = OwnerOf(archive_entry_uid(entry)),
                   .gid = OwnerOf(archive_entry_gid(entry)),
                   .mtime_seconds = archive_entry_mtime(entry)};
  return member;
}

class Indexer {
 public:
  explicit Indexer(const ReadNext& read) : source_(read) { PCACHE_CHECK(archive_ != nullptr); }

  Status Run(const VisitMember& visit) {
    Status outcome = VisitAll(visit);
    // To libarchive, a failed read looked like the end.
    return source_.status() ? outcome : source_.status();
  }

 private:
  static la_ssize_t Read(archive* /*archive*/, void* source, const void** bytes) {
    const ByteView next = static_cast<Source*>(source)->Next();
    *bytes = next.data();
    return static_cast<la_ssize_t>(next.size());
  }

  Status VisitAll(const VisitMember& visit) {
    archive_read_support_format_tar(archive_.get());
    if (archive_read_open(archive_.get(), &source_, nullptr, Read, nullptr) != ARCHIVE_OK) {
      return ExplainStart(source_.start());
    }
    while (archive_entry* entry = PCACHE_TRY(NextHeader())) {
      Member member = PCACHE_TRY(Describe(entry));
      if (member.type == Member::Type::kFile) PCACHE_TRY(ReadBytes(entry, member));
      PCACHE_TRY(visit(member));
      last_path_ = std::move(member.path);
    }
    return CheckEnd();
  }

  // Null at the end.
  Result<archive_entry*> NextHeader() {
    // In a UTF-8 locale libarchive would normalize a PAX name, and in others recode it. In the C
    // locale it warns that it cannot, and keeps the bytes.
    static const auto kPlainLocale = newlocale(LC_CTYPE_MASK, "C", nullptr);
    const auto previous = uselocale(kPlainLocale);
    archive_entry* entry = nullptr;
    const int outcome = archive_read_next_header(archive_.get(), &entry);
    uselocale(previous);

    if (outcome == ARCHIVE_EOF) return nullptr;
    const std::string_view complaint = OrEmpty(archive_error_string(archive_.get()));
    if (outcome == ARCHIVE_OK ||
        (outcome == ARCHIVE_WARN && complaint.contains("can't be converted"))) {
      return entry;
    }
    if (source_.ended()) return CutShort();
    return Fail(Code::kCorrupt, "the header {} is damaged", Whereabouts());
  }

  Status ReadBytes(archive_entry* entry, Member& member) {
    const auto sparse = [&] {
      return Fail(Code::kUnsupported,
                  "'{}' is stored sparse, so its bytes are not in one place: archive it without "
                  "--sparse",
                  member.path);
    };
    const uint64_t offset = archive_filter_bytes(archive_.get(), -1);
    if (archive_entry_sparse_count(entry) != 0) return sparse();
    while (true) {
      const void* bytes = nullptr;
      size_t size = 0;
      la_int64_t at = 0;
      const int outcome = archive_read_data_block(archive_.get(), &bytes, &size, &at);
      if (outcome == ARCHIVE_EOF) break;
      if (outcome != ARCHIVE_OK) {
        return Fail(Code::kCorrupt, "it is {} in '{}'", source_.ended() ? "truncated" : "damaged",
                    member.path);
      }
      if (static_cast<uint64_t>(at) != member.size) return sparse();
      hasher_.Add({static_cast<const std::byte*>(bytes), size});
      member.size += size;
    }
    // Whatever the header said, what was hashed must be exactly what lies at `offset`.
    const uint64_t end = archive_filter_bytes(archive_.get(), -1);
    if (member.size != static_cast<uint64_t>(archive_entry_size(entry)) ||
        end != offset + member.size + PaddingAfter(member.size)) {
      return sparse();
    }
    member.offset = member.size == 0 ? 0 : offset;
    member.pieces = hasher_.Finish();
    return {};
  }

  // libarchive takes the end of its input, or any one record of zeros, for the end of the archive.
  Status CheckEnd() {
    const uint64_t end = archive_read_header_position(archive_.get());
    while (source_.zeros_from() <= end && !source_.ended()) source_.Next();
    if (source_.ended() && source_.size() < end + kEndBytes) return CutShort();
    if (source_.zeros_from() <= end) return {};
    return Fail(Code::kCorrupt,
                "it is marked as ending {}, but goes on: it is damaged, or is several archives "
                "joined together",
                Whereabouts());
  }

  [[nodiscard]] std::unexpected<Error> CutShort() const {
    return Fail(Code::kCorrupt, "it is truncated {}", Whereabouts());
  }

  [[nodiscard]] std::string Whereabouts() const {
    if (!last_path_) return "at its start";
    return fmt::format("after '{}'", last_path_->empty() ? "." : *last_path_);
  }

  Source source_;
  std::unique_ptr<archive, int (*)(archive*)> archive_{archive_read_new(), archive_read_free};
  dataset::PieceHasher hasher_;
  std::optional<std::string> last_path_;
};

}  // namespace

Status Index(const ReadNext& read, const VisitMember& visit) { return Indexer(read).Run(visit); }

}  // namespace pcache::tar
