#include <algorithm>
#include <cstdint>
#include <numeric>
#include <optional>
#include <span>
#include <string_view>
#include <vector>

#include "buffers.h"
#include "module.h"

namespace pcache::python {
namespace {

// What arrays of type "I" hold, in Python. It halves the memory that a sampler needs.
using Number = uint32_t;

// `suffix` is in lower case.
bool EndsWithInAnyCase(std::string_view name, std::string_view suffix) {
  const auto lower = [](char c) { return c >= 'A' && c <= 'Z' ? static_cast<char>(c + 32) : c; };
  return name.size() >= suffix.size() &&
         std::ranges::equal(name.substr(name.size() - suffix.size()), suffix, {}, lower);
}

nb::bytes BytesOf(std::span<const Number> numbers) {
  return nb::bytes(numbers.data(), numbers.size_bytes());
}

class Dataset {
 public:
  Dataset(const Client& client, nb::handle reference) {
    const std::string encoded = EncodeName(reference);
    Call(reference, [&] {
      const int error = pcache_dataset_open(client.get(), encoded.c_str(), dataset_.out());
      return error != 0 ? error : pcache_dataset_describe(dataset_.get(), &info_);
    });
    reference_ = DecodeName(std::string(info_.name) + "@v" + std::to_string(info_.version));
  }

  [[nodiscard]] const pcache_dataset_info& info() const { return info_; }
  [[nodiscard]] nb::object reference() const { return reference_; }

  [[nodiscard]] nb::object Path(nb::handle index) const {
    const uint64_t file = FileAt(index);
    const char* path = nullptr;
    Call(reference_, [&] { return pcache_dataset_path(dataset_.get(), file, &path); });
    return DecodeName(path);
  }

  [[nodiscard]] uint64_t Find(nb::handle path) const {
    const std::string encoded = EncodeName(path);
    uint64_t file = 0;
    Call(path, [&] { return pcache_dataset_find(dataset_.get(), encoded.c_str(), &file); });
    return file;
  }

  [[nodiscard]] nb::tuple Directory(uint64_t index) const {
    const char* path = nullptr;
    uint64_t first = 0;
    uint64_t count = 0;
    Call(reference_,
         [&] { return pcache_dataset_directory(dataset_.get(), index, &path, &first, &count); });
    return nb::make_tuple(DecodeName(path), first, count);
  }

  // The library copies each file straight into the object that is returned.
  [[nodiscard]] nb::list Read(const nb::iterable& indexes) const {
    std::vector<uint64_t> files;
    files.reserve(nb::len_hint(indexes));
    for (const nb::handle index : indexes) files.push_back(FileAt(index));
    std::vector<uint64_t> sizes(files.size());
    Call(reference_, [&] {
      return pcache_dataset_sizes(dataset_.get(), files.data(), files.size(), sizes.data());
    });

    KeepFreedMemory();
    nb::list batch;
    std::vector<void*> buffers;
    buffers.reserve(files.size());
    for (const uint64_t size : sizes) {
      const BlankBytes blank(size);
      buffers.push_back(blank.data);
      batch.append(blank.object);
    }
    Call(reference_, [&] {
      return pcache_dataset_read(dataset_.get(), files.data(), files.size(), buffers.data());
    });
    return batch;
  }

  [[nodiscard]] nb::bytes Select(Number first, Number count, const nb::iterable& suffixes) const {
    std::vector<std::string> endings;
    for (const nb::handle suffix : suffixes) endings.push_back(EncodeName(suffix));
    std::vector<Number> chosen;
    Call(reference_, [&] {
      for (Number file = first; file - first < count; ++file) {
        const char* path = nullptr;
        if (const int error = pcache_dataset_path(dataset_.get(), file, &path)) return error;
        const auto ends_it = [name = std::string_view(path)](const std::string& ending) {
          return EndsWithInAnyCase(name, ending);
        };
        if (std::ranges::any_of(endings, ends_it)) chosen.push_back(file);
      }
      return 0;
    });
    return BytesOf(chosen);
  }

  // A counting sort, since the files of one pack need not be neighbours.
  [[nodiscard]] nb::tuple GroupByPack(const nb::object& files) const {
    if (info_.files > UINT32_MAX) throw nb::value_error("too many files to shuffle");
    std::optional<Buffer> chosen;
    if (!files.is_none()) chosen.emplace(files, Buffer::Access::kRead);
    std::vector<uint32_t> packs(chosen ? chosen->items<Number>().size() : info_.files);
    const BlankBytes grouped(packs.size() * sizeof(Number));
    std::vector<Number> starts(info_.packs + 2);

    Call(reference_, [&] {
      const int error = chosen
                            ? FindPacks(chosen->items<Number>(), packs)
                            : pcache_dataset_packs(dataset_.get(), 0, packs.size(), packs.data());
      if (error != 0) return error;
      for (uint32_t& pack : packs) {
        pack = std::min<uint64_t>(pack, info_.packs);  // The group of empty files.
        ++starts[pack + 1];
      }
      std::partial_sum(starts.begin(), starts.end(), starts.begin());
      std::vector<Number> next = starts;
      auto* samples = reinterpret_cast<Number*>(grouped.data);
      for (size_t sample = 0; sample < packs.size(); ++sample) {
        samples[next[packs[sample]]++] = sample;
      }
      return 0;
    });
    return nb::make_tuple(grouped.object, BytesOf(starts));
  }

  void Prefetch(nb::handle packs) const {
    const Buffer buffer(packs, Buffer::Access::kRead);
    const std::span wanted = buffer.items<const uint32_t>();
    Call(reference_,
         [&] { return pcache_dataset_prefetch(dataset_.get(), wanted.data(), wanted.size()); });
  }

 private:
  // Takes whatever a list takes as an index.
  [[nodiscard]] uint64_t FileAt(nb::handle index) const {
    const Py_ssize_t given = PyNumber_AsSsize_t(index.ptr(), PyExc_IndexError);
    if (given == -1 && PyErr_Occurred() != nullptr) throw nb::python_error();
    const uint64_t file = given < 0 ? info_.files + given : given;
    if (file < info_.files) return file;
    PyErr_Format(PyExc_IndexError, "index %zd is out of range: %U has %llu files", given,
                 reference_.ptr(), static_cast<unsigned long long>(info_.files));
    throw nb::python_error();
  }

  // One call for each run of neighbours. Needs no GIL.
  [[nodiscard]] int FindPacks(std::span<const Number> files, std::span<uint32_t> packs) const {
    for (size_t at = 0, run = 0; at < files.size(); at += run) {
      run = 1;
      while (at + run < files.size() && files[at + run] == files[at] + run) ++run;
      if (const int error = pcache_dataset_packs(dataset_.get(), files[at], run, &packs[at])) {
        return error;
      }
    }
    return 0;
  }

  Owned<pcache_dataset, pcache_dataset_close> dataset_;
  pcache_dataset_info info_{};
  nb::object reference_;
};

}  // namespace

void DefineDataset(nb::module_& module) {
  nb::class_<Dataset>(module, "Dataset")
      .def(nb::init<const Client&, nb::handle>())
      .def_prop_ro("reference", &Dataset::reference)
      .def_prop_ro("digest", [](const Dataset& self) { return self.info().digest; })
      .def_prop_ro("files", [](const Dataset& self) { return self.info().files; })
      .def_prop_ro("directories", [](const Dataset& self) { return self.info().directories; })
      .def("path", &Dataset::Path)
      .def("find", &Dataset::Find)
      .def("directory", &Dataset::Directory)
      .def("read", &Dataset::Read)
      .def("select", &Dataset::Select)
      .def("group_by_pack", &Dataset::GroupByPack, nb::arg("files").none())
      .def("prefetch", &Dataset::Prefetch);
}

}  // namespace pcache::python
