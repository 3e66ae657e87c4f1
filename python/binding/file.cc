#include <deque>
#include <vector>

#include "buffers.h"
#include "module.h"

namespace pcache::python {
namespace {

// An open file that any thread may close: the last call to leave then frees the handle. The GIL
// guards it, so a fork cannot catch a lock held.
class File {
 public:
  File(const Client& client, nb::handle path, int flags, uint32_t mode) : path_(nb::borrow(path)) {
    const std::string url = UrlOf(path);
    Call(path, [&] { return pcache_open(client.get(), url.c_str(), flags, mode, file_.out()); });
  }

  pcache_attributes Stat() {
    pcache_attributes attributes{};
    Use([&](pcache_file* file) { return pcache_fstat(file, &attributes); });
    return attributes;
  }

  nb::list Read(const nb::iterable& wanted) {
    KeepFreedMemory();
    std::vector<BlankBytes> blanks;
    std::vector<pcache_range> ranges;
    for (const nb::handle range : wanted) {
      const auto length = nb::cast<size_t>(range[1]);
      ranges.push_back({nb::cast<uint64_t>(range[0]), blanks.emplace_back(length).data, length, 0});
    }
    Fill(ranges);
    nb::list parts;
    for (size_t i = 0; i < ranges.size(); ++i) {
      const bool whole = ranges[i].count == ranges[i].length;
      parts.append(whole ? blanks[i].object : nb::bytes(blanks[i].data, ranges[i].count));
    }
    return parts;
  }

  nb::list ReadInto(const nb::iterable& wanted) {
    std::deque<Buffer> buffers;
    std::vector<pcache_range> ranges;
    for (const nb::handle range : wanted) {
      const Buffer& buffer = buffers.emplace_back(nb::object(range[1]), Buffer::Access::kWrite);
      ranges.push_back({nb::cast<uint64_t>(range[0]), buffer.data(), buffer.size(), 0});
    }
    Fill(ranges);
    nb::list counts;
    for (const pcache_range& range : ranges) counts.append(range.count);
    return counts;
  }

  size_t Write(uint64_t offset, nb::handle data) {
    const Buffer buffer(data, Buffer::Access::kRead);
    Use([&](pcache_file* file) {
      return pcache_write(file, offset, buffer.data(), buffer.size());
    });
    return buffer.size();
  }

  void Truncate(uint64_t size) {
    Use([&](pcache_file* file) { return pcache_truncate(file, size); });
  }

  void Flush() { Use(pcache_flush); }
  void Sync() { Use(pcache_sync); }

  void Close() {
    if (std::exchange(closed_, true)) return;
    if (users_ == 0) return FreeIfLast();
    Run(pcache_flush);
  }

 private:
  void Fill(std::vector<pcache_range>& ranges) {
    Use([&](pcache_file* file) { return pcache_read_ranges(file, ranges.data(), ranges.size()); });
  }

  template <typename Function>
  void Use(const Function& function) {
    if (closed_) throw nb::value_error("I/O operation on closed file");
    Run(function);
  }

  template <typename Function>
  void Run(const Function& function) {
    ++users_;
    try {
      Call(path_, [&] { return function(file_.get()); });
    } catch (...) {
      --users_;
      FreeIfLast();
      throw;
    }
    --users_;
    FreeIfLast();
  }

  void FreeIfLast() {
    if (!closed_ || users_ > 0) return;
    Call(path_, [file = file_.release()] { return pcache_close(file); });
  }

  nb::object path_;
  Owned<pcache_file, pcache_close> file_;
  int users_ = 0;
  bool closed_ = false;
};

}  // namespace

void DefineFile(nb::module_& module) {
  nb::class_<File>(module, "File")
      .def(nb::init<const Client&, nb::handle, int, uint32_t>())
      .def("stat", &File::Stat)
      .def("read", &File::Read)
      .def("read_into", &File::ReadInto)
      .def("write", &File::Write)
      .def("truncate", &File::Truncate)
      .def("flush", &File::Flush)
      .def("sync", &File::Sync)
      .def("close", &File::Close);
}

}  // namespace pcache::python
