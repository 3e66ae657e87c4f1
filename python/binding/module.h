#pragma once

#include <pcache/pcache.h>

#include <string>

#include "call.h"

// The parts of pcache._native. Their contracts are in pcache/_native.pyi.
namespace pcache::python {

using Client = Owned<pcache_client, pcache_disconnect>;

// What the C API calls a path from the root of the namespace.
[[nodiscard]] inline std::string UrlOf(nb::handle path) { return "pcache://" + EncodeName(path); }

void DefineClient(nb::module_& module);
void DefineFile(nb::module_& module);
void DefineDataset(nb::module_& module);
void DefineShuffle(nb::module_& module);

}  // namespace pcache::python
