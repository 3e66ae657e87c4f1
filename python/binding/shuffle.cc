#include <cstdint>
#include <span>
#include <utility>

#include "buffers.h"
#include "module.h"

namespace pcache::python {
namespace {

// A saved position is only good while a seed gives the same order, which neither std::shuffle nor
// Python nor PyTorch promises across releases. So both steps are fixed here.
uint64_t NextSplitMix64(uint64_t& state) {
  uint64_t mixed = state += 0x9e3779b97f4a7c15;
  mixed = (mixed ^ (mixed >> 30)) * 0xbf58476d1ce4e5b9;
  mixed = (mixed ^ (mixed >> 27)) * 0x94d049bb133111eb;
  return mixed ^ (mixed >> 31);
}

void Shuffle(nb::handle numbers, uint64_t seed) {
  const Buffer buffer(numbers, Buffer::Access::kWrite);
  const std::span items = buffer.items<uint32_t>();
  const WithoutGil gil;
  for (size_t left = items.size(); left > 1; --left) {
    std::swap(items[left - 1], items[NextSplitMix64(seed) % left]);
  }
}

}  // namespace

void DefineShuffle(nb::module_& module) { module.def("shuffle", &Shuffle); }

}  // namespace pcache::python
